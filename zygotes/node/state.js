// Seals bytes so that only this function can open them, on any node of its app (docs/state.md).
'use strict';

const fs = require('node:fs');

const sealing = require('./sealing');

const MAGIC = Buffer.from('WALLETK\x01'); // the last byte is the version
const NO_VERSION = '0'.repeat(32);

/** The bytes are not state that this function sealed with that binding. */
class IntegrityError extends Error {
  name = 'IntegrityError';
}

/** `data`, for this very code alone or for any function of the app that has this one's name. */
function seal(data, bind = 'code') {
  const plain = asBuffer(data);
  const pieces = sealerFor(bind).seal(['state', bind], plain, NO_VERSION);
  return Buffer.concat([MAGIC, Buffer.from(bind[0]), ...pieces]);
}

/** What `seal` was given, with the same `bind`. It may be older than the latest. */
function unseal(data, bind = 'code') {
  const [sealed, sealer] = [asBuffer(data), sealerFor(bind)];
  if (!sealed.subarray(0, MAGIC.length).equals(MAGIC)) {
    throw new IntegrityError("this is not sealed state in version 1 of Wallet's format");
  }
  if (sealed[MAGIC.length] !== bind.charCodeAt(0)) {
    throw new IntegrityError(`this state was not sealed with bind='${bind}'`);
  }
  try {
    return sealer.open(sealer.path(['state', bind]), sealed.subarray(MAGIC.length + 1), '').data;
  } catch (error) {
    if (!(error instanceof sealing.IntegrityError)) throw error;
    throw new IntegrityError(
      `this state was changed, or sealed by another app or a function of another ${bind}`,
    );
  }
}

function asBuffer(data) {
  if (!(data instanceof Uint8Array)) throw new TypeError(`state is bytes, not ${typeof data}`);
  return Buffer.from(data.buffer, data.byteOffset, data.length);
}

function sealerFor(bind) {
  if (!['code', 'name'].includes(bind)) {
    throw new RangeError(`bind is "code" or "name", not ${JSON.stringify(bind)}`);
  }
  try {
    return new sealing.Sealer(fs.readFileSync(`/dev/wallet/state-key-${bind}`));
  } catch (error) {
    if (error.code !== 'EACCES') throw error;
    throw new Error('wallet.state works only during a request, not at import or in the warm-up');
  }
}

module.exports = { IntegrityError, seal, unseal };
