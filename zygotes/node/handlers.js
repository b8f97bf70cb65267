// Calls a handler, and takes its first answer: by its result, its callback or its context.
'use strict';

const { setTimeout, clearTimeout } = require('node:timers');

const { reportLate } = require('./attempts');
const { notice } = require('./logging');
const streaming = require('./streaming');

// The start of a function that plainly has at most one parameter, which is not `...rest`.
const PATTERN = String.raw`[[{][\w$\s,.:=]*[\]}]`;
const EVENT_ONLY = new RegExp(String.raw`^[\w$\s]*(?:=>|\((?:[\w$\s=]|${PATTERN})*\))`);
// When this share of the time that was left has passed, the log says why the request goes on.
const PATIENCE = 0.9;
const UNANSWERED = 'the handler has ended without an answer, so the result is null';

/** A function's handler. */
class Handler {
  #handler;
  #seesOnlyEvent;
  #mayAwaitIdle;
  #mayAnswerLater;

  /** Made once the module is loaded. With `keepsState`, pending work goes on in the next call. */
  constructor(handler, keepsState = false) {
    this.#handler = handler;
    // A function's `length` leaves out defaults, `...rest` and `arguments`; its source does not.
    const source = Function.prototype.toString.call(handler);
    this.#seesOnlyEvent = EVENT_ONLY.test(source) && !/\barguments\b|\[native code\]/.test(source);
    this.#mayAnswerLater =
      !this.#seesOnlyEvent && (handler.length !== 2 || /\b(succeed|done|fail)\b/.test(source));
    // The event alone allows no later answer, and a loop that the import keeps busy is never idle.
    this.#mayAwaitIdle = !this.#seesOnlyEvent || !(keepsState || pending().length > 0);
  }

  /** Resolves to what `send` makes of the result, which it gets the moment that there is one. */
  call(event, context, run, send) {
    const handler = this.#handler;
    if (streaming.isStreaming(handler)) {
      return streaming.collect(handler, event, context, run).then((all) => run.isOver || send(all));
    }
    return new Promise((resolve, reject) => {
      const answer = new Answer(context, run, send, resolve, reject);
      const callback = (error, result) => answer.callBack(error, result);
      context.succeed = (result) => answer.succeed(result);
      context.fail = (error) => answer.fail(error ?? 'handled');
      context.done = (error, value) => (error == null ? answer.succeed(value) : answer.fail(error));
      try {
        this.#follow(handler(event, context, callback), answer);
      } catch (error) {
        answer.fail(error);
      }
    });
  }

  #follow(returned, answer) {
    if (typeof returned?.then === 'function') {
      // Lambda has no result by then either, but its users expect one.
      const isEarly = (result) => result === undefined && this.#mayAnswerLater;
      const succeed = (result) => answer.succeed(result, isEarly(result) && UNANSWERED);
      returned.then(succeed, (error) => answer.fail(error));
    } else if (this.#handler.length < 3 && !isNoAnswer(returned)) answer.succeed(returned);
    else if (!this.#mayAwaitIdle) answer.succeed(null);
    else answer.awaitIdle(null, !this.#seesOnlyEvent && UNANSWERED);
  }
}

/** The outcome of one call. The first counts. */
class Answer {
  #isGiven = false;
  #reminder;

  constructor(context, run, send, resolve, reject) {
    Object.assign(this, { context, run, send, resolve, reject });
  }

  succeed(result, remark) {
    if (!this.#isGiven) this.#deliver(result, remark);
  }

  fail(error) {
    if (this.#isGiven) return reportLate(error);
    this.#close();
    this.reject(error);
  }

  callBack(error, result) {
    if (error != null) return this.fail(error);
    if (!this.context.callbackWaitsForEmptyEventLoop) return this.succeed(result);
    this.awaitIdle(result);
    this.#isGiven = true;
  }

  /** Makes `result` the answer once nothing is pending. */
  awaitIdle(result, remark) {
    if (this.#isGiven) return;
    this.run.whenIdle = () => this.#deliver(result, remark);
    const remind = () =>
      this.run.isOver ||
      notice(
        `the request waits until nothing is pending, and there is: ${pending().join(', ')}. ` +
          'To end it sooner, return a result, or set `context.callbackWaitsForEmptyEventLoop` ' +
          'to false and call the callback',
      );
    const delay = this.context.getRemainingTimeInMillis() * PATIENCE;
    this.#reminder ??= setTimeout(remind, delay).unref();
  }

  #deliver(result, remark) {
    this.#close();
    if (this.run.isOver) return;
    if (remark) notice(remark);
    try {
      this.resolve(this.send(result));
    } catch (error) {
      this.reject(error);
    }
  }

  #close() {
    this.#isGiven = true;
    clearTimeout(this.#reminder);
  }
}

/** The kinds of things that keep the event loop busy. */
function pending() {
  return [...new Set(process.getActiveResourcesInfo())];
}

/** Nothing, or the timer, stream or request that an arrow function gives back as it starts work. */
function isNoAnswer(value) {
  return value === undefined || [value?.unref, value?.on].some((each) => each instanceof Function);
}

module.exports = { Handler };
