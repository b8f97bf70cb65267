// Calls a handler, and works out whether it answers by its result or by Lambda's callback.
'use strict';

const { EventEmitter } = require('node:events');

// The start of a function that plainly has at most two parameters, neither of them `...rest`.
const PATTERN = String.raw`[[{][\w$\s,.:=]*[\]}]`;
const PARAMETER = String.raw`(?:[\w$\s=]|${PATTERN})*`;
const AT_MOST_TWO = new RegExp(String.raw`^[\w$\s]*(?:=>|\(${PARAMETER}(?:,${PARAMETER})?\))`);

/** A function's `length` leaves out defaults, `...rest` and `arguments`; its source does not. */
function mayTakeCallback(handler) {
  const source = Function.prototype.toString.call(handler);
  return !AT_MOST_TWO.test(source) || /\barguments\b|\[native code\]/.test(source);
}

/** Resolves to the answer. `whenIdle` sets what happens if the event loop runs out of work. */
function call(handler, event, context, whenIdle) {
  return new Promise((resolve, reject) => {
    const callback = (error, value) => (error == null ? resolve(value) : reject(error));
    const returned = handler(event, context, callback);
    if (typeof returned?.then === 'function') returned.then(resolve, reject);
    else if (isNoAnswer(returned) && mayTakeCallback(handler)) whenIdle(() => resolve(null));
    else if (handler.length < 3) resolve(returned);
  });
}

/** Nothing, or the timer or stream that an arrow function gives back as it starts its work. */
function isNoAnswer(value) {
  return value === undefined || typeof value?.unref === 'function' || value instanceof EventEmitter;
}

module.exports = { call };
