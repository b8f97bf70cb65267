// Seals bytes so that only this function can open them, on any node of its app (docs/state.md).
'use strict';

const fs = require('node:fs');

const sealing = require('./sealing');

const MAGIC = Buffer.from('WALLETK'); // then the format's version, and the binding
const BINDINGS = ['code', 'name'];
// A stored object's version would tell whoever holds the state when it was sealed.
const NO_VERSION = '0'.repeat(32);

/** The bytes are not state that this function sealed with that binding. */
class IntegrityError extends Error {
  name = 'IntegrityError';
}

/** `data`, for any function of the app that has this one's name, or for this very code alone. */
function seal(data, bind = 'name') {
  const plain = asBuffer(data);
  check(bind);
  const pieces = sealerFor(bind).seal(['state', bind], plain, NO_VERSION);
  return Buffer.concat([MAGIC, Buffer.from(`\x02${bind[0]}`), ...pieces]);
}

/** What `seal` was given, with that `bind` if one is named. It may be older than the latest. */
function unseal(data, bind = null) {
  const sealed = asBuffer(data);
  if (bind !== null) check(bind);
  const [version, letter] = sealed.subarray(MAGIC.length, MAGIC.length + 2);
  const found = BINDINGS.find((name) => name.charCodeAt(0) === letter);
  if (!sealed.subarray(0, MAGIC.length).equals(MAGIC) || ![1, 2].includes(version) || !found) {
    throw new IntegrityError('this is not sealed state in a format that this Wallet knows');
  }
  if (bind && bind !== found) {
    throw new IntegrityError(`this state was not sealed with bind='${bind}'`);
  }
  // Version 1 bound state to the code by default.
  const rings = found === 'code' && !bind ? [found, 'earlier'] : [found];
  for (const sealer of version === 2 ? [sealerFor(found)] : version1Sealers(rings)) {
    try {
      return sealer.open(sealer.path(['state', found]), sealed.subarray(MAGIC.length + 2), '').data;
    } catch (error) {
      if (!(error instanceof sealing.IntegrityError)) throw error;
    }
  }
  throw new IntegrityError(
    `this state was changed, or sealed by another app or a function of another ${found}, ` +
      'or under a key epoch that is not open',
  );
}

function asBuffer(data) {
  if (!(data instanceof Uint8Array)) throw new TypeError(`state is bytes, not ${typeof data}`);
  return Buffer.from(data.buffer, data.byteOffset, data.length);
}

function check(bind) {
  if (!BINDINGS.includes(bind)) {
    throw new RangeError(`bind is "code" or "name", not ${JSON.stringify(bind)}`);
  }
}

function sealerFor(bind) {
  // The name of state is no secret, and must not rest on the key of one epoch.
  return new sealing.Sealer(Buffer.alloc(32), new Map(ring(bind)));
}

function version1Sealers(rings) {
  const entries = rings.flatMap(ring).filter(([epoch]) => epoch === 0n);
  return entries.map(([, key]) => new sealing.Sealer(key));
}

function ring(name) {
  try {
    return sealing.readRing(fs.readFileSync(`/dev/wallet/state-key-${name}`));
  } catch (error) {
    if (error.code !== 'EACCES') throw error;
    throw new Error('wallet.state works only during a request, not at import or in the warm-up');
  }
}

module.exports = { IntegrityError, seal, unseal };
