// Hides a stored object's name and encrypts its data, as docs/network-and-storage.md lays out.
// A name is an array of strings, such as ['object', bucket, folder, file].
'use strict';

const crypto = require('node:crypto');

const MAGIC = Buffer.from('WALLETS');
const CHUNK = 64 << 10;
const [SALT, TAG, TOKEN, NAME_LENGTH, NAME_PADDING] = [32, 16, 16, 2, 256];
const [KEY, EPOCH, VERSION, NUMBER] = [32, 8, 16, 7];
const [MAX_DEPTH, MAX_NAME] = [24, 2048];
const CIPHER = 'aes-256-gcm';

/** A stored object is not one that this app wrote under that name. */
class IntegrityError extends Error {
  name = 'IntegrityError';
}

class Sealer {
  #nameKey;
  #ring;

  /** `ring` maps each open epoch to its key, newest first. By default it has `key` as epoch 0's. */
  constructor(key, ring = new Map([[0n, key]])) {
    this.#nameKey = derive(key, '', '1 name');
    this.#ring = ring;
  }

  /** From an app's storage keys as a monitor gives them: that of names, and then a ring. */
  static of(keys) {
    return new Sealer(keys.subarray(0, KEY), new Map(readRing(keys.subarray(KEY))));
  }

  /** What the node knows `name` by: a token for each of its prefixes. */
  path(name) {
    if (name.some((part) => typeof part !== 'string')) {
      throw new TypeError('the name of a bucket or a table must be a string');
    }
    // A lone surrogate would be encoded as U+FFFD, and so give two names one path.
    if (name.some((part) => /[\0\p{Surrogate}]/u.test(part))) {
      throw new RangeError('a stored name cannot hold a NUL character or half a surrogate pair');
    }
    if (name.length > MAX_DEPTH || encode(name).length > MAX_NAME) {
      throw new RangeError(`a stored name has at most ${MAX_DEPTH} parts and ${MAX_NAME} bytes`);
    }
    const token = (_, last) =>
      crypto.createHmac('sha384', this.#nameKey).update(encode(name.slice(0, last + 1))).digest();
    return name.map(token).map((digest) => digest.toString('hex', 0, TOKEN)).join('/');
  }

  /** How a receipt says that `path` was read at `version`. */
  citation(path, version) {
    const digest = crypto.createHmac('sha384', this.#nameKey).update(`\0cited ${path}`).digest();
    const mark = version ? crypto.createHash('sha256').update(version).digest() : digest;
    return Buffer.concat([digest.subarray(0, 32), mark.subarray(-16)]);
  }

  /** The stored form of `data` in pieces, under a key that is used only this once. */
  seal(name, data, version) {
    const epoch = Buffer.alloc(EPOCH);
    epoch.writeBigUInt64BE(this.#ring.keys().next().value);
    const fields = [epoch, Buffer.from(version, 'hex'), crypto.randomBytes(SALT)];
    const start = Buffer.concat([MAGIC, Buffer.of(2), ...fields]);
    const key = this.#key(header(start), this.path(name));
    const encoded = encode(name);
    const label = Buffer.alloc(span(encoded.length));
    encoded.copy(label, label.writeUInt16BE(encoded.length));
    const sealed = chunks(Buffer.concat([label, data]), CHUNK).map(([nonce, chunk]) => {
      const cipher = crypto.createCipheriv(CIPHER, key, nonce);
      return Buffer.concat([cipher.update(chunk), cipher.final(), cipher.getAuthTag()]);
    });
    return [start, ...sealed];
  }

  /** The `{ name, data, version }` of the object at `path`, or with `head` of its first chunk. */
  open(path, stored, what, head = false) {
    const found = header(stored);
    if (!found) {
      throw new IntegrityError(`${what} was changed, or is in no format that this Wallet knows`);
    }
    if (!this.#ring.has(found.epoch)) {
      throw new IntegrityError(
        `${what} was changed, or is under key epoch ${found.epoch}, which is not open`,
      );
    }
    const key = this.#key(found, path);
    const all = chunks(stored.subarray(found.length), CHUNK + TAG);
    const opened = all.slice(0, head ? 1 : undefined).map(([nonce, chunk]) => {
      try {
        const cipher = crypto.createDecipheriv(CIPHER, key, nonce, { authTagLength: TAG });
        cipher.setAuthTag(chunk.subarray(-TAG));
        return Buffer.concat([cipher.update(chunk.subarray(0, -TAG)), cipher.final()]);
      } catch {
        throw new IntegrityError(
          `${what} fails its check: it was changed, cut short or swapped for another`,
        );
      }
    });
    const plain = Buffer.concat(opened);
    const length = plain.readUInt16BE();
    const name = plain.toString('utf8', NAME_LENGTH, NAME_LENGTH + length).split('\0');
    return { name, data: plain.subarray(span(length)), version: found.version };
  }

  /** All of the header goes into the key. */
  #key({ format, epoch, version, salt }, path) {
    const bound = format > 1 ? ` ${epoch} ${version}` : '';
    return derive(this.#ring.get(epoch), salt, `${format} object ${path}${bound}`);
  }
}

/** What the start of an object claims, if it has a header. */
function header(stored) {
  const [format, start] = [stored[MAGIC.length], MAGIC.length + 1];
  const length = start + (format === 2 ? EPOCH + VERSION : 0) + SALT;
  const known = stored.subarray(0, MAGIC.length).equals(MAGIC) && [1, 2].includes(format);
  if (!known || stored.length < length) return undefined;
  const salt = stored.subarray(length - SALT, length);
  const [epoch, rest] =
    format === 1
      ? [0n, Buffer.concat([Buffer.alloc(NUMBER), salt])]
      : [stored.readBigUInt64BE(start), stored.subarray(start + EPOCH)];
  return { format, epoch, version: rest.toString('hex', 0, VERSION), salt, length };
}

/** Each `[epoch, key]`. */
function readRing(data) {
  return Array.from({ length: data.length / (EPOCH + KEY) }, (_, index) => {
    const entry = data.subarray(index * (EPOCH + KEY));
    return [entry.readBigUInt64BE(), entry.subarray(EPOCH, EPOCH + KEY)];
  });
}

function derive(key, salt, purpose) {
  return Buffer.from(crypto.hkdfSync('sha384', key, salt, `wallet/storage/${purpose}`, KEY));
}

function encode(name) {
  return Buffer.from(name.join('\0'));
}

function span(nameLength) {
  return Math.ceil((NAME_LENGTH + nameLength) / NAME_PADDING) * NAME_PADDING;
}

/** `data` as `[nonce, chunk]`s of `size`. Only the last is short, and its nonce says so. */
function chunks(data, size) {
  const last = Math.floor(data.length / size);
  return Array.from({ length: last + 1 }, (_, number) => {
    const nonce = Buffer.alloc(12);
    nonce.writeUInt8(Number(number === last), nonce.writeUInt32BE(number, 7));
    return [nonce, data.subarray(number * size, (number + 1) * size)];
  });
}

module.exports = { IntegrityError, Sealer, readRing };
