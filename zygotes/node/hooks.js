// Code to run before a function's snapshot, and in each copy of it (docs/functions.md).
'use strict';

const before = [];
const after = [];

function register(list) {
  return (hook) => {
    if (typeof hook !== 'function') throw new TypeError('a hook is a function');
    list.push(hook);
    return hook;
  };
}

async function runBefore() {
  while (before.length > 0) await before.pop()();
}

/** One that fails is still due, for a function that keeps its state. */
async function runAfter() {
  for (; after.length > 0; after.shift()) await (0, after[0])();
}

const api = { afterRestore: register(after), beforeSnapshot: register(before) };

module.exports = { after, api, runAfter, runBefore };
