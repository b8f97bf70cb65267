// Keeps the copies of a snapshot from drawing the same random numbers.
//
// OpenSSL, which all of Node.js draws from, reseeds by itself when the process id changes.
'use strict';

const crypto = require('node:crypto');
const vm = require('node:vm');

const watch = require('./watch');

// How many values Node 18 draws ahead for `randomUUID` and for `randomInt`.
const CACHED_UUIDS = 128;
const CACHED_INTS = 1024;
const DRAWERS = [
  ...['randomBytes', 'pseudoRandomBytes', 'prng', 'rng', 'randomInt', 'randomUUID'],
  ...['randomFill', 'generateKey', 'generateKeyPair', 'generatePrime'].flatMap((name) => [
    name,
    `${name}Sync`,
  ]),
];
// The functions, by file, that fill a buffer to hand its bytes out later. They do so only in a call
// that takes the first of them, so that call is blamed like any other draw.
const POOLS = [
  [/^uuid\/dist.*\/rng\.js$/, 'rng'],
  [/^nanoid\/index\.c?js$/, 'fillPool'],
];

const { randomFillSync } = crypto;
const words = new Uint32Array(512);
let nextWord = words.length;
const caches = [];
const pools = new Set();

/** Makes every generator that Node has known to `reseed`, and every other draw to `watch`. */
function install() {
  // V8's generator cannot be reseeded.
  Math.random = random;
  replaceInContexts();

  const { randomInt, randomUUID } = crypto;
  const web = Object.getPrototypeOf(crypto.webcrypto);
  const uuid = drainedOnReseed(randomUUID, CACHED_UUIDS, () => randomUUID());
  crypto.randomUUID = uuid;
  web.randomUUID = () => uuid();
  crypto.randomInt = drainedOnReseed(randomInt, CACHED_INTS, () => randomInt(2));

  const note = (call, site, [buffer]) => {
    const [{ file, name } = {}] = site.stack;
    const isPool = POOLS.some(([files, filler]) => files.test(file) && name === filler);
    if (isPool && ArrayBuffer.isView(buffer) && !pools.has(buffer)) {
      pools.add(buffer);
      // Another line may take from it, as `uuid.v1` does for the node id that it then keeps.
      watch.intercept(buffer, ['slice', 'subarray'], note);
    }
    watch.blame(site);
    return call();
  };
  watch.intercept(crypto, DRAWERS, note);
  watch.intercept(web, ['getRandomValues', 'randomUUID'], note);
  watch.intercept(Object.getPrototypeOf(crypto.subtle), ['generateKey'], note);
  for (const kind of [crypto.DiffieHellman, crypto.DiffieHellmanGroup, crypto.ECDH]) {
    watch.intercept(kind.prototype, ['generateKeys'], note);
  }
}

/** Discards all that was drawn before the snapshot. */
function reseed() {
  nextWord = words.length;
  for (const cache of caches) cache.stale = cache.used;
  for (const pool of pools) randomFillSync(pool);
}

/** Has OpenSSL take its seed from the LibOS now, so that a later draw from there is another's. */
function prime() {
  watch.excuse(() => randomFillSync(words, 0, 1));
}

function random() {
  if (nextWord === words.length) {
    randomFillSync(words);
    nextWord = 0;
  }
  return ((words[nextWord++] >>> 11) * 2 ** 32 + words[nextWord++]) / 2 ** 53;
}

/** Each context of `vm` has a `Math` of its own, which V8 seeds from a generator in the snapshot. */
function replaceInContexts() {
  const { runInContext } = vm.Script.prototype;
  // Made in the context, whose code must get no function from outside.
  const script = new vm.Script('(draw) => { Math.random = () => draw(); }');
  const replaced = new WeakSet();
  const replace = (context) => {
    if (!vm.isContext(context) || replaced.has(context)) return;
    replaced.add(context);
    // A sandbox may bring a `Math` of its own choice.
    if (!('Math' in context)) runInContext.call(script, context)(random);
  };
  vm.Script.prototype.runInContext = function (context, options) {
    replace(context);
    return runInContext.call(this, context, options);
  };
  const { compileFunction } = vm;
  vm.compileFunction = (code, parameters, options) => {
    if (options?.parsingContext) replace(options.parsingContext);
    return compileFunction(code, parameters, options);
  };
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

module.exports = { install, prime, reseed };
