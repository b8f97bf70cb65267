// The app's data by name: sealed on its way to the node's storage service, and checked on its way
// back. `options` are the caller's: `{ ifVersion }` for a write, `{ version, atLeast }` for a read.
'use strict';

const crypto = require('node:crypto');
const fs = require('node:fs');
const { setTimeout: pause } = require('node:timers/promises');

const remote = require('./remote');
const { IntegrityError, Sealer } = require('./sealing');
const { ConflictError, VersionError, after, given } = require('./versions');

const DEVICE = '/dev/wallet';
const PATH = /^[0-9a-f]{32}(\/[0-9a-f]{32}){0,23}$/;
const [MAX_TRIES, MAX_PAUSE_MS] = [100, 1000];
const MISSING = { data: undefined, version: '' };

/** Gives the new version. */
async function write(name, data, options) {
  const [ifVersion] = given(options, 'ifVersion');
  if (ifVersion !== undefined) {
    const version = await put(name, data, ifVersion, () => `=${ifVersion}`);
    if (version) {
      const keys = sealer();
      cite(keys, keys.path(name), ifVersion);
      return version;
    }
    const cause = ifVersion ? `is not at version ${ifVersion}` : 'exists already';
    throw new ConflictError(`${describe(name)} ${cause}`);
  }
  // By the clock alone, a version is nearly always above the stored one.
  let before = '';
  return retried(name, async () => {
    const version = await put(name, data, before, (own) => `<${own}`);
    if (version) return version;
    try {
      before = (await fetch(sealer(), 'HEAD', name)).version;
    } catch (error) {
      if (!(error instanceof IntegrityError)) throw error;
      // What fails its check has no version to exceed, and can still be replaced.
      return put(name, data, '', () => '');
    }
  });
}

/** Stores what `changed` makes of the data, or of undefined, with no other write in between. */
async function change(name, changed, options) {
  const [ifVersion] = given(options, 'ifVersion');
  return retried(name, async () => {
    const keys = sealer();
    const { data, version: before } = await fetch(keys, 'GET', name);
    let overtaken = false;
    try {
      if (ifVersion !== undefined && ifVersion !== before) {
        throw new ConflictError(`${describe(name)} ${state(before)}`);
      }
      const version = await put(name, changed(data), before, () => `=${before}`);
      overtaken = !version;
      return version;
    } finally {
      if (!overtaken) cite(keys, keys.path(name), before);
    }
  });
}

/** `{ data, version }`, or else an error whose code is ENOENT. */
async function read(name, options) {
  const [exact, atLeast] = given(options, 'version', 'atLeast');
  const keys = sealer();
  const { data, version } = await fetch(keys, 'GET', name);
  cite(keys, keys.path(name), version);
  const what = `${describe(name)} ${state(version)}`;
  if (exact !== undefined && exact !== version) {
    throw new VersionError(`${what}, and ${exact || 'none'} is demanded`);
  }
  if (atLeast && version < atLeast) {
    throw new VersionError(`${what}, and at least ${atLeast} is demanded`);
  }
  if (!data) throw Object.assign(new Error(what), { code: 'ENOENT' });
  return { data, version };
}

/** It reads only the start of the object. */
async function versionOf(name) {
  const keys = sealer();
  const { version } = await fetch(keys, 'HEAD', name);
  cite(keys, keys.path(name), version);
  return version;
}

/** The `{ name, data }` of all that the service admits to having below `folder`. */
async function readAll(folder) {
  const keys = sealer();
  const [root, what, seen] = [keys.path(folder), `something in ${describe(folder)}`, new Set()];
  cite(keys, `${root}/`, '');
  return (await remote.objects('SCAN', root)).map(({ path, stored }) => {
    if (!PATH.test(path) || !path.startsWith(`${root}/`) || seen.has(path)) {
      throw new IntegrityError(`${what} is listed twice, or belongs elsewhere`);
    }
    seen.add(path);
    const opened = keys.open(path, stored, what);
    cite(keys, path, opened.version);
    return opened;
  });
}

async function remove(name) {
  await remote.objects('DELETE', sealer().path(name));
}

/** The version after `before`, if the object met the `condition` that is made of that. */
async function put(name, data, before, condition) {
  const [keys, version] = [sealer(), after(before)];
  const met = await remote.put(keys.path(name), keys.seal(name, data, version), condition(version));
  return met ? version : undefined;
}

async function fetch(keys, verb, name) {
  const path = keys.path(name);
  const [found] = await remote.objects(verb, path);
  // Opened under the path that was asked for, whichever the service claims.
  return found ? keys.open(path, found.stored, describe(name), verb === 'HEAD') : MISSING;
}

/** The first version that `attempt` gives. Its pauses grow, so that rival writers spread out. */
async function retried(name, attempt) {
  for (let number = 0; number < MAX_TRIES; number++) {
    if (number > 1) await pause(crypto.randomInt(Math.min(2 ** number, MAX_PAUSE_MS)));
    const version = await attempt();
    if (version) return version;
  }
  throw new ConflictError(`${describe(name)} was changed by others during ${MAX_TRIES} tries`);
}

/** Has the request's receipt say what the function is told of. */
function cite(keys, path, version) {
  fs.writeFileSync(`${DEVICE}/cite`, keys.citation(path, version), { flag: 'r+' });
}

function state(version) {
  return version ? `is at version ${version}` : 'does not exist';
}

function describe([kind, ...parts]) {
  return `the stored ${kind} '${parts.join('/')}'`;
}

/** Made for each operation, since keys come only with a request, and can change. */
function sealer() {
  try {
    return Sealer.of(fs.readFileSync(`${DEVICE}/storage-key`));
  } catch (error) {
    if (error.code !== 'EACCES') throw error;
    throw new Error(
      'storage needs `storage = true` in wallet.toml, and does not work in a warm-up',
    );
  }
}

module.exports = { change, disconnect: remote.disconnect, read, readAll, remove, versionOf, write };
