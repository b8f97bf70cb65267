// Events and results as the plain CBOR that every caller can read (docs/protocol.md, "Values").
'use strict';

const { isBoxedPrimitive } = require('node:util').types;

const cbor = require('/usr/share/nodejs/cbor');

const { notice } = require('./logging');

const MAX_DEPTH = 200;
const FLOAT64 = 0xfb;
const PROTO = Buffer.from('__proto__');
// JSON takes these for objects, and so keeps nothing of what they hold.
const OPAQUE = ['Set', 'Promise', 'RegExp', 'Headers', 'URLSearchParams', 'Blob', 'Response'];

// The opaque kinds that the log has named for this result.
const noticed = new Set();

/** Says why a result cannot be made of plain values. */
class NotPlain extends Error {}

/** Collects its output, which a stream would hand over a few bytes at a time. */
class Encoder extends cbor.Encoder {
  pieces = [];

  push(piece, encoding) {
    this.pieces.push(typeof piece === 'string' ? Buffer.from(piece, encoding) : piece);
    return true;
  }

  // Never a shorter float, so that a verifier who encodes the result again gets the same bytes.
  _pushFloat(number) {
    return this._pushUInt8(FLOAT64) && this._pushDoubleBE(number);
  }
}

function decode(data) {
  const value = cbor.decodeFirstSync(data);
  return data.includes(PROTO) ? withObjects(value) : value;
}

/** The decoder makes a Map of what has the key `__proto__`, where JSON makes an object. */
function withObjects(value) {
  if (Array.isArray(value)) return value.map(withObjects);
  const isObject = value != null && Object.getPrototypeOf(value) === Object.prototype;
  if (!isObject && !(value instanceof Map)) return value;
  const given = isObject ? Object.entries(value) : [...value];
  const entries = given.map(([key, item]) => [key, withObjects(item)]);
  const hasNames = entries.every(([key]) => typeof key === 'string');
  return hasNames ? Object.fromEntries(entries) : new Map(entries);
}

function encode(result) {
  noticed.clear();
  const encoder = new Encoder({ collapseBigIntegers: true });
  encoder.pushAny(plain(result, []) ?? null);
  return Buffer.concat(encoder.pieces);
}

/** What JSON would make of `value`, but with bytes, BigInts and Maps. `path` leads to it. */
function plain(value, path) {
  if (value === undefined || value === null) return value;
  if (typeof value === 'number') return value === 0 ? 0 : value; // JSON has no -0 either
  if (typeof value === 'string' || typeof value === 'boolean') return value;
  if (value instanceof Uint8Array) return Buffer.from(value.buffer, value.byteOffset, value.length);
  if (value instanceof ArrayBuffer) return Buffer.from(value);
  if (path.length >= MAX_DEPTH) {
    throw new NotPlain(`it holds itself, or is nested over ${MAX_DEPTH} deep`);
  }
  if (typeof value.toJSON === 'function') {
    const converted = value.toJSON(String(path.at(-1) ?? ''));
    if (converted !== value) return plain(converted, [...path, 'toJSON()']);
  }
  if (typeof value === 'bigint') return value;
  if (typeof value === 'function' || typeof value === 'symbol') return undefined;
  if (isBoxedPrimitive(value)) return plain(value.valueOf(), path);

  const inner = (item, key) => {
    path.push(key);
    const converted = plain(item, path);
    path.pop();
    return converted;
  };
  if (Array.isArray(value)) return Array.from(value, (item, index) => inner(item, index) ?? null);
  const kind = Object.prototype.toString.call(value).slice('[object '.length, -1);
  if (OPAQUE.includes(kind) && !noticed.has(kind)) {
    noticed.add(kind);
    const place = path.map((key) => `[${JSON.stringify(String(key).slice(0, 40))}]`).join('');
    notice(`result${place} has the type ${kind}, which becomes {} as in JSON`);
  }
  const entries = kind === 'Map' ? [...value] : Object.entries(value);
  const converted = entries.map(([key, item]) => [inner(key, key) ?? null, inner(item, key)]);
  return new Map(converted.filter(([, item]) => item !== undefined));
}

module.exports = { NotPlain, decode, encode };
