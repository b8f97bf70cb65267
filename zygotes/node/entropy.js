// Keeps the copies of a snapshot from drawing the same random numbers.
'use strict';

const crypto = require('node:crypto');
const fs = require('node:fs');

// How many values Node 18 draws ahead for `randomUUID` and for `randomInt`.
const CACHED_UUIDS = 128;
const CACHED_INTS = 1024;

const words = new Uint32Array(512);
let nextWord = words.length;
const caches = [];

/** Makes every generator that Node has known to `reseed`. */
function install() {
  // V8's generator cannot be reseeded.
  Math.random = random;

  const { randomInt, randomUUID } = crypto;
  const uuid = drainedOnReseed(randomUUID, CACHED_UUIDS, () => randomUUID());
  crypto.randomUUID = uuid;
  Object.getPrototypeOf(crypto.webcrypto).randomUUID = () => uuid();
  crypto.randomInt = drainedOnReseed(randomInt, CACHED_INTS, () => randomInt(2));
}

/** Discards all that was drawn before the snapshot. */
function reseed() {
  // This shows OpenSSL a new process id, so it reseeds its primary generator from the LibOS.
  // Those of the other threads then follow.
  const alias = fs.openSync('/dev/wallet/reseed');
  crypto.randomFillSync(words, 0, 1);
  fs.closeSync(alias);
  nextWord = words.length;
  for (const cache of caches) cache.stale = cache.used;
}

/** Tells in every request's log what is about to be sealed and cannot be reseeded. */
function checkSnapshot() {
  if (fs.readdirSync('/proc').filter(Number).length === 1) return;
  fs.writeSync(
    2,
    '[wallet: child processes from before the first request are not reseeded, and may draw the ' +
      'same random numbers in every request; start them in the handler]\n',
  );
}

function random() {
  if (nextWord === words.length) {
    crypto.randomFillSync(words);
    nextWord = 0;
  }
  return ((words[nextWord++] >>> 11) * 2 ** 32 + words[nextWord++]) / 2 ** 53;
}

/** Wraps `generate`, whose private cache of `size` values can be emptied only by `draw`ing them. */
function drainedOnReseed(generate, size, draw) {
  const cache = { used: false, stale: false };
  caches.push(cache);
  return (...parameters) => {
    for (let left = cache.stale ? size : 0; left > 0; left--) draw();
    Object.assign(cache, { used: true, stale: false });
    return generate(...parameters);
  };
}

module.exports = { checkSnapshot, install, reseed };
