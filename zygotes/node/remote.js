// The client of the node's storage service. Nothing that the service says is trusted. Exchanges take
// turns on one stream.
'use strict';

const { once } = require('node:events');
const net = require('node:net');

const gramine = require('./gramine');

const MAX_FRAME = 1 << 20;

let idle;
let lastTurn = Promise.resolve();

/** Says whether the object met `condition`, and so was replaced. */
async function put(path, pieces, condition) {
  return (await ask(`PUT ${path} ${condition}`.trimEnd(), [...pieces, Buffer.alloc(0)])).met;
}

/** The `{ path, stored }` of each object in the answer. */
async function objects(verb, path) {
  return (await ask(`${verb} ${path}`)).objects;
}

/** Forgets the idle stream, which the guest closes at the end of each request. */
function disconnect() {
  idle?.socket.destroy();
  idle = undefined;
}

function ask(request, body = []) {
  const turn = lastTurn.then(() => exchange([Buffer.from(`1 ${request}`), ...body]));
  lastTurn = turn.catch(() => {});
  return turn;
}

/** Sends `frames`, and gives the answer as `{ objects, met }`. */
async function exchange(frames) {
  const stream = idle ?? (await Stream.open());
  idle = undefined;
  stream.socket.ref();
  try {
    stream.send(frames);
    const objects = [];
    let line;
    while (!['DONE', 'CONFLICT'].includes((line = String(await stream.frame())))) {
      if (!line.startsWith('OBJECT ')) {
        throw new Error(`the node's storage failed: ${JSON.stringify(line.slice(0, 300))}`);
      }
      const pieces = [];
      for (let piece; (piece = await stream.frame()).length > 0; ) pieces.push(piece);
      objects.push({ path: line.slice('OBJECT '.length), stored: Buffer.concat(pieces) });
    }
    stream.socket.unref(); // or Node would never see that a handler has nothing left to wait for
    idle = stream;
    return { objects, met: line === 'DONE' };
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
    const socket = net.connect(gramine.isOn ? gramine.STORAGE : '/dev/wallet/storage');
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

module.exports = { disconnect, objects, put };
