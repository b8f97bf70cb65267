// SeBS's `storage` for a native run: plain files, so that it shares no fault with Wallet's.
'use strict';

const crypto = require('node:crypto');
const fs = require('node:fs');
const path = require('node:path');
const { finished } = require('node:stream/promises');

const ROOT = path.join(__dirname, '../objects');

function place(bucket, file) {
  const key = file.replace(/(?=\.[^./]*$)/, `.${crypto.randomBytes(4).toString('hex')}`);
  const target = path.join(ROOT, bucket, key);
  fs.mkdirSync(path.dirname(target), { recursive: true });
  return [key, target];
}

exports.storage = class {
  upload(bucket, file, filepath) {
    const [key, target] = place(bucket, file);
    return [key, fs.promises.copyFile(filepath, target)];
  }

  uploadStream(bucket, file) {
    const [key, target] = place(bucket, file);
    const stream = fs.createWriteStream(target);
    return [stream, finished(stream), key];
  }

  async downloadStream(bucket, file) {
    return fs.createReadStream(path.join(ROOT, bucket, file));
  }
};
