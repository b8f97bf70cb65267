// What Node.js notes once, at its start, and is no longer true in a copy of a snapshot.
'use strict';

const fs = require('node:fs');

let known = {};

/** Makes each such value one that is found out when it is first wanted. */
function install() {
  const [dateNow, sinceStart] = [Date.now, performance.now.bind(performance)];
  findLater(process, 'pid', () => Number(fs.readlinkSync('/proc/self')));
  findLater(Object.getPrototypeOf(performance), 'timeOrigin', () => dateNow() - sinceStart());
}

function findLater(owner, name, find) {
  const get = () => (known[name] ??= find());
  Object.defineProperty(owner, name, { configurable: true, enumerable: true, get });
}

function forget() {
  known = {};
}

module.exports = { forget, install };
