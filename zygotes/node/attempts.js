// Runs a function's code to its end, however that code and the callbacks that it starts may end.
'use strict';

const { Failure, explain } = require('./failures');
const { notice } = require('./logging');

// Taken now, since a function may replace the global with a fake timer.
const { setImmediate } = require('node:timers');
const { setTimeout: sleep } = require('node:timers/promises');

const MAX_TURNS = 2000;

/** One run of a function's code. */
class Attempt {
  isOver = false;

  constructor(what, fail) {
    /** What happens if the event loop runs out of work. */
    this.whenIdle = () => fail(new Failure(`${what} waits for something that can never happen`));
  }
}

/** Resolves to `{value}` or `{error}`. `work` gets an `Attempt`, and gives a promise. */
function attempt(what, work) {
  return new Promise((resolve) => {
    const fail = (error) => settle({ error });
    const run = new Attempt(what, fail);
    // In a new turn of the loop, or Node would exit if the next request left it idle too.
    const starve = () => setImmediate(() => run.isOver || run.whenIdle());
    const end = (outcome) => {
      process.off('uncaughtException', fail).off('beforeExit', starve);
      resolve(outcome);
    };
    const settle = (outcome) => {
      if (run.isOver) return 'error' in outcome && reportLate(outcome.error);
      run.isOver = true;
      // As on Lambda, what is due at once still runs: loggers write in that turn of the loop.
      setImmediate(end, outcome);
    };
    process.on('uncaughtException', fail).on('beforeExit', starve);
    work(run).then((value) => settle({ value }), fail);
  });
}

/** Logs an error that comes too late to change the outcome. */
function reportLate(error) {
  notice('this error came after the answer', explain(error));
}

/** Resolves once what is due at once has run, and Node has reported unhandled rejections. */
function nextTurn() {
  return new Promise(setImmediate);
}

/** Gives the threads that look up names their turns, until they are done or have had many. */
async function finishLookups() {
  const isLookingUp = () => process.getActiveResourcesInfo().includes('GetAddrInfoReqWrap');
  for (let left = MAX_TURNS; left > 0 && isLookingUp(); left--) await sleep(1);
}

module.exports = { attempt, finishLookups, nextTurn, reportLate };
