// What the bootstrap does in another way when it runs on Gramine (docs/gramine.md).
'use strict';

const fs = require('node:fs');

const PAGE = 4096;

const isOn = fs.existsSync('/etc/wallet/gramine.manifest');
// Gramine keeps Unix sockets to itself, so this stands for /dev/wallet/storage.
const STORAGE = { host: '127.0.0.54', port: 1 };

/** In place of a `writev` to the request device, which Gramine would split into two writes. */
function write(device, [verb, data]) {
  if (data.length < PAGE) return fs.writeSync(device, Buffer.concat([verb, data]));
  fs.writeSync(device, `+${verb}`);
  return fs.writeSync(device, data);
}

module.exports = { STORAGE, isOn, write };
