// Hides a stored object's name and encrypts its data, as docs/network-and-storage.md lays out.
// A name is an array of strings, such as ['object', bucket, folder, file].
'use strict';

const crypto = require('node:crypto');

const MAGIC = Buffer.from('WALLETS\x01'); // the last byte is the version
const CHUNK = 64 << 10;
const [SALT, TAG, TOKEN, NAME_LENGTH, NAME_PADDING] = [32, 16, 16, 2, 256];
const [MAX_DEPTH, MAX_NAME] = [24, 2048];
const CIPHER = 'aes-256-gcm';

/** A stored object is not one that this app wrote under that name. */
class IntegrityError extends Error {
  name = 'IntegrityError';
}

class Sealer {
  #storageKey;
  #nameKey;

  constructor(storageKey) {
    this.#storageKey = storageKey;
    this.#nameKey = this.#derive('', 'name');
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

  /** The stored form of `data` in pieces, under a key that is used only this once. */
  seal(name, data) {
    const salt = crypto.randomBytes(SALT);
    const key = this.#derive(salt, `object ${this.path(name)}`);
    const encoded = encode(name);
    const label = Buffer.alloc(span(encoded.length));
    encoded.copy(label, label.writeUInt16BE(encoded.length));
    const sealed = chunks(Buffer.concat([label, data]), CHUNK).map(([nonce, chunk]) => {
      const cipher = crypto.createCipheriv(CIPHER, key, nonce);
      return Buffer.concat([cipher.update(chunk), cipher.final(), cipher.getAuthTag()]);
    });
    return [MAGIC, salt, ...sealed];
  }

  /** The `{name, data}` of the object at `path`. A refusal calls it `what`. */
  open(path, stored, what) {
    if (!stored.subarray(0, MAGIC.length).equals(MAGIC)) {
      throw new IntegrityError(`${what} was changed, or is not in version 1 of Wallet's format`);
    }
    const start = MAGIC.length + SALT;
    const key = this.#derive(stored.subarray(MAGIC.length, start), `object ${path}`);
    const opened = chunks(stored.subarray(start), CHUNK + TAG).map(([nonce, chunk]) => {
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
    return { name, data: plain.subarray(span(length)) };
  }

  #derive(salt, purpose) {
    const info = `wallet/storage/1 ${purpose}`;
    return Buffer.from(crypto.hkdfSync('sha384', this.#storageKey, salt, info, 32));
  }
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

module.exports = { IntegrityError, Sealer };
