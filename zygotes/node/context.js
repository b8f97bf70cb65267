// What a handler and its libraries are told of the request: all that Lambda tells, and the caller.
'use strict';

const awslambda = require('./awslambda');
const exchange = require('./exchange');
const logging = require('./logging');

const { uptime } = process;
let began = 0;

/** Notes that a request's time is running, which a repeated import and the hooks use too. */
function startClock() {
  began = uptime();
}

/** Makes the request that has begun the current one, and gives its context. */
function enter({ name, memory, timeout, arn, env = {} }) {
  const deadline = began + timeout;
  const { id, caller } = exchange.context();
  // X-Ray's SDK complains of each call that has no trace. It sends nothing of an unsampled one.
  const trace = `Root=1-${id.slice(0, 8)}-${id.slice(8)};Parent=${id.slice(16)};Sampled=0`;
  process.env._X_AMZN_TRACE_ID = trace;
  logging.enter(id);
  awslambda.enter(id, trace);
  return {
    callbackWaitsForEmptyEventLoop: true,
    caller,
    functionName: name,
    functionVersion: '$LATEST',
    invokedFunctionArn: arn,
    memoryLimitInMB: String(Math.floor(memory / 2 ** 20)),
    awsRequestId: id,
    xRayTraceId: trace,
    logGroupName: env.AWS_LAMBDA_LOG_GROUP_NAME,
    logStreamName: env.AWS_LAMBDA_LOG_STREAM_NAME,
    identity: undefined,
    clientContext: undefined,
    tenantId: undefined,
    getRemainingTimeInMillis: () => Math.max(0, Math.floor((deadline - uptime()) * 1000)),
  };
}

/** Leaves nothing of a rehearsal for the import or a hook to find. */
function leave() {
  delete process.env._X_AMZN_TRACE_ID;
  logging.enter(undefined);
  awslambda.enter(undefined);
}

module.exports = { enter, leave, startClock };
