// Keeps the copies of a snapshot from drawing the same random numbers.
//
// OpenSSL, which all of Node.js draws from, reseeds by itself when the process id changes.
'use strict';

const crypto = require('node:crypto');
const vm = require('node:vm');

const watch = require('./watch');

// How many values Node draws ahead for `randomUUID` and for `randomInt`.
const CACHED_UUIDS = 128;
const CACHED_INTS = 1024;
const DRAWERS = [
  ...['randomBytes', 'pseudoRandomBytes', 'prng', 'rng', 'randomInt', 'randomUUID'],
  ...['randomUUIDv7', 'encapsulate'],
  ...['randomFill', 'generateKey', 'generateKeyPair', 'generatePrime'].flatMap((name) => [
    name,
    `${name}Sync`,
  ]),
];
const SUBTLE_DRAWERS = ['generateKey', 'encapsulateBits', 'encapsulateKey'];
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
  const takingUuids = drainedOnReseed(CACHED_UUIDS, () => randomUUID());
  for (const name of among(crypto, ['randomUUID', 'randomUUIDv7'])) {
    crypto[name] = takingUuids(crypto[name]);
  }
  web.randomUUID = takingUuids(() => randomUUID());
  URL.createObjectURL = takingUuids(URL.createObjectURL);
  crypto.randomInt = drainedOnReseed(CACHED_INTS, () => randomInt(2))(randomInt);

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
  watch.intercept(crypto, among(crypto, DRAWERS), note);
  watch.intercept(web, ['getRandomValues', 'randomUUID'], note);
  const subtle = Object.getPrototypeOf(crypto.subtle);
  watch.intercept(subtle, among(subtle, SUBTLE_DRAWERS), note);
  for (const kind of [crypto.DiffieHellman, crypto.DiffieHellmanGroup, crypto.ECDH]) {
    watch.intercept(kind.prototype, ['generateKeys'], note);
  }
}

/** Those of the methods `names` that `owner` has in this version of Node.js. */
function among(owner, names) {
  return names.filter((name) => name in owner);
}

/**
 * Lets each resolver of `dns` draw its queries' ids ahead, which the first does as `dns` is loaded.
 * Copies may share these: the node, which is not trusted, sees and can answer each query anyway.
 */
function excuseResolvers() {
  const excused = (call) => {
    let result;
    watch.excuse(() => (result = call()));
    return result;
  };
  const dns = excused(() => require('node:dns'));
  const construct = (...parts) => excused(() => Reflect.construct(...parts));
  for (const owner of [dns, dns.promises]) {
    owner.Resolver = new Proxy(owner.Resolver, { construct });
    watch.intercept(owner, ['setServers'], excused);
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
  // A sandbox may bring a `Math` of its own choice, which has another context's prototype.
  const script = new vm.Script(
    '(draw) => { if (({}).__proto__.isPrototypeOf(Math)) Math.random = () => draw(); }',
  );
  const replaced = new WeakSet();
  const replace = (context) => {
    if (!vm.isContext(context) || replaced.has(context)) return;
    replaced.add(context);
    runInContext.call(script, context)(random);
  };
  vm.Script.prototype.runInContext = function (context, options) {
    replace(context);
    return runInContext.call(this, context, options);
  };
  const { compileFunction, createContext } = vm;
  // With `DONT_CONTEXTIFY` this gives the context's own global, whose `Math` is at hand at once.
  vm.createContext = (...parameters) => {
    const context = createContext(...parameters);
    replace(context);
    return context;
  };
  vm.compileFunction = (code, parameters, options) => {
    if (options?.parsingContext) replace(options.parsingContext);
    return compileFunction(code, parameters, options);
  };
}

/** Gives a wrapper for what takes from a private cache, which only `size` calls of `draw` empty. */
function drainedOnReseed(size, draw) {
  const cache = { used: false, stale: false };
  caches.push(cache);
  return (take) =>
    (...parameters) => {
      for (let left = cache.stale ? size : 0; left > 0; left--) draw();
      Object.assign(cache, { used: true, stale: false });
      return take(...parameters);
    };
}

module.exports = { excuseResolvers, install, prime, reseed };
