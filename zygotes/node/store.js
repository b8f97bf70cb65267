// The app's data by name: sealed on its way to the node's storage service, and checked on its way
// back. Nothing that the service says is trusted. Exchanges take turns on one stream.
'use strict';

const { once } = require('node:events');
const fs = require('node:fs');
const net = require('node:net');

const { IntegrityError, Sealer } = require('./sealing');

const DEVICE = '/dev/wallet';
const MAX_FRAME = 1 << 20;
const PATH = /^[0-9a-f]{32}(\/[0-9a-f]{32}){0,23}$/;

let cachedSealer;
let idle;
let lastTurn = Promise.resolve();

async function write(name, data) {
  await ask('PUT', sealer().path(name), [...sealer().seal(name, data), Buffer.alloc(0)]);
}

/** The data, or else an error whose code is ENOENT. */
async function read(name) {
  const path = sealer().path(name);
  const [found] = await ask('GET', path);
  if (!found) throw Object.assign(new Error(`${describe(name)} does not exist`), { code: 'ENOENT' });
  // Opened under the path that was asked for, whichever the service claims.
  return sealer().open(path, found.stored, describe(name)).data;
}

/** The `{name, data}` of all that the service admits to having below `folder`. */
async function readAll(folder) {
  const [root, what, seen] = [sealer().path(folder), `something in ${describe(folder)}`, new Set()];
  return (await ask('SCAN', root)).map(({ path, stored }) => {
    if (!PATH.test(path) || !path.startsWith(`${root}/`) || seen.has(path)) {
      throw new IntegrityError(`${what} is listed twice, or belongs elsewhere`);
    }
    seen.add(path);
    return sealer().open(path, stored, what);
  });
}

async function remove(name) {
  await ask('DELETE', sealer().path(name));
}

/** Forgets the idle stream, which the guest closes at the end of each request. */
function disconnect() {
  idle?.socket.destroy();
  idle = undefined;
}

function describe([kind, ...parts]) {
  return `the stored ${kind} '${parts.join('/')}'`;
}

function sealer() {
  try {
    return (cachedSealer ??= new Sealer(fs.readFileSync(`${DEVICE}/storage-key`)));
  } catch (error) {
    if (error.code !== 'EACCES') throw error;
    throw new Error(
      'storage needs `storage = true` in wallet.toml, and works only during a request, ' +
        'not while the function is loaded',
    );
  }
}

function ask(verb, path, body = []) {
  const turn = lastTurn.then(() => exchange([Buffer.from(`1 ${verb} ${path}`), ...body]));
  lastTurn = turn.catch(() => {});
  return turn;
}

/** Sends `frames`, and gives the objects of the answer. */
async function exchange(frames) {
  const stream = idle ?? (await Stream.open());
  idle = undefined;
  stream.socket.ref();
  try {
    stream.send(frames);
    const objects = [];
    for (let line; (line = String(await stream.frame())) !== 'DONE'; ) {
      if (!line.startsWith('OBJECT ')) {
        throw new Error(`the node's storage failed: ${JSON.stringify(line.slice(0, 300))}`);
      }
      const pieces = [];
      for (let piece; (piece = await stream.frame()).length > 0; ) pieces.push(piece);
      objects.push({ path: line.slice('OBJECT '.length), stored: Buffer.concat(pieces) });
    }
    stream.socket.unref(); // or Node would never see that a handler has nothing left to wait for
    idle = stream;
    return objects;
  } catch (error) {
    stream.socket.destroy();
    throw error;
  }
}

/** A connection to the service, in frames. */
class Stream {
  #rest = Buffer.alloc(0);
  #incoming;

  static async open() {
    const socket = net.connect(`${DEVICE}/storage`);
    await once(socket, 'connect');
    return new Stream(socket);
  }

  constructor(socket) {
    this.socket = socket;
    this.#incoming = socket[Symbol.asyncIterator]();
  }

  send(frames) {
    const length = (frame) => Buffer.from(frame.length.toString(16).padStart(8, '0'), 'hex');
    this.socket.write(Buffer.concat(frames.flatMap((frame) => [length(frame), frame])));
  }

  async frame() {
    const length = (await this.#take(4)).readUInt32BE();
    if (length > MAX_FRAME) throw new Error(`a frame has ${length} bytes, of at most ${MAX_FRAME}`);
    return this.#take(length);
  }

  async #take(length) {
    const pieces = [this.#rest];
    for (let size = this.#rest.length; size < length; size += pieces.at(-1).length) {
      const { value, done } = await this.#incoming.next();
      if (done) throw new Error('the storage stream ended early: see `wallet logs storage`');
      pieces.push(value);
    }
    const all = pieces.length > 1 ? Buffer.concat(pieces) : this.#rest;
    this.#rest = all.subarray(length);
    return all.subarray(0, length);
  }
}

module.exports = { disconnect, read, readAll, remove, write };
