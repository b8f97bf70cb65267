// Turns an exception into what its caller is told, and into the cause that stays private.
'use strict';

const fs = require('node:fs');
const util = require('node:util');

const { remedies } = require('./remedies');

// Of abi/src/pal.rs, less the NUL.
const MAX_PUBLIC = 2 ** 16 - 1;
// What a caller is told of a function that could not be loaded or warmed up.
const IMPORT_FAILED = 'ImportError';

const failedPreloads = new Map();

/** One of the bootstrap's own, whose message says all and needs no stack. */
class Failure extends Error {}

/** An error whose message is meant for the caller. */
class CallerError extends Error {
  static {
    Object.defineProperty(this.prototype, 'name', {
      configurable: true,
      get() {
        return this.constructor.name;
      },
      set(value) {
        Object.defineProperty(this, 'name', { configurable: true, writable: true, value });
      },
    });
  }
}

/** What the caller is told of `error`, which has ended its request. */
function toCaller(error) {
  if (error instanceof Failure) return 'BootstrapError';
  // An error's own `name` and `constructor` may have been copied from data.
  const kind = error instanceof Error ? Object.getPrototypeOf(error).constructor.name : '';
  const [name] = String(kind || 'Error').split('\n');
  return error instanceof CallerError ? `${name}\n${error.message}` : name;
}

/** A failure as /dev/wallet/request takes it: what the caller is `told`, a NUL, the cause. */
function encode(told, cause) {
  const start = Buffer.allocUnsafeSlow(MAX_PUBLIC);
  const length = start.write(told.replaceAll('\0', '\ufffd'));
  return Buffer.concat([start.subarray(0, length), Buffer.from(`\0${cause}`)]);
}

/** Keeps why the zygote could not load `name`. A second attempt often hides that. */
function notePreload(name, error) {
  failedPreloads.set(name, stack(error));
  fs.writeSync(2, `cannot preload ${name}:\n${failedPreloads.get(name)}\n`);
}

/** The stack of `error`, that of any failed preload which it runs through, and what may help. */
function explain(error) {
  if (error instanceof Failure) return error.message;
  const text = stack(error);
  const earlier = [...failedPreloads].filter(([name]) => text.includes(`node_modules/${name}/`));
  const note = ([name, first]) =>
    `The zygote had already failed to load ${name}, which may be the cause:\n${first}`;
  return [text, ...earlier.map(note), ...remedies(text)].join('\n\n');
}

/** The error and its stack, without the frames of the bootstrap and of Node's internals. */
function stack(error) {
  const isHidden = (line) => line.includes(__dirname) || /^\s+at .*\bnode:internal\//.test(line);
  const text = error instanceof Error ? String(error.stack) : `Uncaught ${util.inspect(error)}`;
  const lines = text.split('\n').filter((line) => !isHidden(line));
  if (error?.cause !== undefined) lines.push(`Caused by: ${error.cause?.message ?? error.cause}`);
  return lines.join('\n');
}

module.exports = { CallerError, Failure, IMPORT_FAILED, encode, explain, notePreload, toCaller };
