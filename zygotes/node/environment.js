// Gives a function its environment variables, and the values of its readable secrets.
'use strict';

const fs = require('node:fs');

const { env } = process;
const missed = new Set();

/** Until `install`. A preloaded module may ask for a variable that only its function has. */
function noteLookups() {
  const noting = (find) => (target, name) => {
    if (!(name in target)) missed.add(name);
    return find(target, name);
  };
  // Node's own object takes a new value only if it is the receiver.
  const set = (target, name, value) => Reflect.set(target, name, value);
  process.env = new Proxy(env, { get: noting(Reflect.get), has: noting(Reflect.has), set });
}

/** Sets the variables. If it is too late for that, gives them, each as NAME=value. */
function install({ env: own = {}, readable = [], restart = false }) {
  process.env = env;
  const variables = Object.entries(own);
  if (readable.length > 0) {
    const entries = fs.readFileSync('/dev/wallet/readable', 'utf8').split('\0');
    for (const name of readable) {
      const entry = entries.find((each) => each.startsWith(`${name}=`));
      variables.push([name, entry.slice(name.length + 1)]);
    }
  }
  const changed = variables.filter(([name, value]) => env[name] !== value);
  if (restart || changed.some(([name]) => missed.has(name))) {
    return changed.map(([name, value]) => `${name}=${value}`);
  }
  for (const [name, value] of changed) env[name] = value;
  return [];
}

module.exports = { install, noteLookups };
