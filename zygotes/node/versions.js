// A stored object's version: 14 hex digits of a number that rises with each write, then 18 random
// ones. So versions sort as text. What does not exist has the empty version.
'use strict';

const crypto = require('node:crypto');

const NUMBERS = 1n << 56n;

/** A write did not take place, because the stored version is not the one that it was for. */
class ConflictError extends Error {
  name = 'ConflictError';
}

/** What is stored does not have the version that the reader demands. */
class VersionError extends Error {
  name = 'VersionError';
}

/** A new version above `version`. With the clock as a floor, it is above a deleted one too. */
function after(version) {
  // The host sets the clock, and must not be able to use up the numbers with it.
  const now = BigInt(Math.min(Date.now() * 1000, Number(NUMBERS / 2n)));
  const next = BigInt(`0x0${version.slice(0, 14)}`) + 1n;
  if (next >= NUMBERS) throw new ConflictError(`no version follows ${version}`);
  const number = next > now ? next : now;
  return number.toString(16).padStart(14, '0') + crypto.randomBytes(9).toString('hex');
}

/** The versions that `options` has under `names`. A misspelt one must not pass for none. */
function given(options, ...names) {
  if (typeof (options ??= {}) !== 'object') throw new TypeError(`expected { ${names.join(', ')} }`);
  const unknown = Object.keys(options).find((name) => !names.includes(name));
  if (unknown) throw new TypeError(`the option ${unknown} is not ${names.join(' or ')}`);
  return names.map((name) => {
    const version = options[name] ?? undefined;
    if (version === undefined) return version;
    if (typeof version !== 'string') {
      throw new TypeError(`a version is a string, not ${typeof version}`);
    }
    if (!/^([0-9a-f]{32})?$/.test(version)) {
      throw new RangeError(`a version is 32 hex digits, or empty for none, not '${version.slice(0, 50)}'`);
    }
    return version;
  });
}

module.exports = { ConflictError, VersionError, after, given };
