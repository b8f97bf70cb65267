// The global `awslambda`, which Lambda's runtime offers to functions and their libraries.
'use strict';

const { HttpResponseStream, streamifyResponse } = require('./streaming');

const NAMES = ['REQUEST_ID', 'X_RAY_TRACE_ID', 'TENANT_ID', 'TRACEPARENT', 'TRACESTATE', 'BAGGAGE'];
const KEYS = Object.fromEntries(NAMES.map((name) => [name, Symbol.for(`_AWS_LAMBDA_${name}`)]));

let values;

/** The request's values. Every release of @aws/lambda-invoke-store defers to this object. */
const InvokeStore = {
  PROTECTED_KEYS: KEYS,
  isProtectedKey: (key) => Object.values(KEYS).includes(key),
  getContext: () => values,
  hasContext: () => values !== undefined,
  get: (key) => values?.[key],
  set(key, value) {
    if (InvokeStore.isProtectedKey(key)) throw new Error(`${String(key)} cannot be changed`);
    (values ??= {})[key] = value;
  },
  run(given, action) {
    values = given;
    return action();
  },
  getRequestId: () => values?.[KEYS.REQUEST_ID] ?? '-',
  getXRayTraceId: () => values?.[KEYS.X_RAY_TRACE_ID],
  getTenantId: () => values?.[KEYS.TENANT_ID],
  getTraceparent: () => values?.[KEYS.TRACEPARENT],
  getTracestate: () => values?.[KEYS.TRACESTATE],
  getBaggage: () => values?.[KEYS.BAGGAGE],
};

function install() {
  globalThis.awslambda = { HttpResponseStream, InvokeStore, streamifyResponse };
}

/** Takes the global away again if the function's variables ask for that. */
function configure({ AWS_LAMBDA_NODEJS_NO_GLOBAL_AWSLAMBDA: isUnwanted }) {
  if (['1', 'true'].includes(isUnwanted)) delete globalThis.awslambda;
}

/** Starts the store afresh for a request, or empties it for none. */
function enter(requestId, traceId) {
  values = requestId && { [KEYS.REQUEST_ID]: requestId, [KEYS.X_RAY_TRACE_ID]: traceId };
}

module.exports = { configure, enter, install };
