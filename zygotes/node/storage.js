// SeBS's `storage` module: the app's files, encrypted here before the node sees them.
'use strict';

const crypto = require('node:crypto');
const fs = require('node:fs/promises');
const path = require('node:path');
const { PassThrough, Readable } = require('node:stream');
const { buffer } = require('node:stream/consumers');

const { IntegrityError } = require('./sealing');
const store = require('./store');
const { ConflictError, VersionError } = require('./versions');

const named = (bucket, key) => ['object', bucket, ...key.split('/')];

class storage {
  static get_instance() {
    return new storage();
  }

  unique_name(key) {
    const extension = path.extname(key);
    const stem = key.slice(0, key.length - extension.length);
    return `${stem}.${crypto.randomBytes(4).toString('hex')}${extension}`;
  }

  /** Gives `[key, promise]`. The key is `file`, with a random part by default. */
  upload(bucket, file, filepath, unique = true) {
    const key = unique ? this.unique_name(file) : file;
    return [key, fs.readFile(filepath).then((data) => store.write(named(bucket, key), data))];
  }

  /** Gives `[stream, promise, key]`. What is written to the stream is stored when it ends. */
  uploadStream(bucket, file, unique = true) {
    const [key, stream] = [unique ? this.unique_name(file) : file, new PassThrough()];
    return [stream, buffer(stream).then((data) => store.write(named(bucket, key), data)), key];
  }

  /** Gives the new version. With `{ ifVersion }`, it writes only over that version. */
  async write(bucket, file, data, options) {
    if (!(data instanceof Uint8Array)) throw new TypeError(`an object is bytes, not ${typeof data}`);
    // Copied, since a write may be sent again after the caller has gone on.
    return store.write(named(bucket, file), Buffer.from(data), options);
  }

  /** Gives `{ data, version }`. With `{ version }` or `{ atLeast }`, it refuses any other. */
  async read(bucket, file, options) {
    return store.read(named(bucket, file), options);
  }

  /** The object's version, or '' if it does not exist. */
  async version(bucket, file) {
    return store.versionOf(named(bucket, file));
  }

  async download(bucket, file, filepath, options) {
    const { data } = await this.read(bucket, file, options);
    await fs.mkdir(path.dirname(filepath), { recursive: true });
    await fs.writeFile(filepath, data);
  }

  /** Resolves to a stream, once all of the object has been checked. */
  async downloadStream(bucket, file) {
    return Readable.from([(await this.read(bucket, file)).data], { objectMode: false });
  }

  async delete(bucket, file) {
    await store.remove(named(bucket, file));
  }
}

module.exports = { ConflictError, IntegrityError, VersionError, storage };
