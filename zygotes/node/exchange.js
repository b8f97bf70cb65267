// A request's inputs, data objects and answer, through /dev/wallet/request (docs/libos.md).
'use strict';

const fs = require('node:fs');

const { Failure, encode } = require('./failures');
const gramine = require('./gramine');
const values = require('./values');

const PAGE = 4096;
const ENTRY = 9; // of the list of inputs: a kind and a length
const DEFAULT_MAX_OBJECT = 256 * 2 ** 20;
const [ID_SIZE, CONTEXT_SIZE] = [16, 80];
const TRIAL = 't'.charCodeAt(0);
const NOTHING = Buffer.alloc(0);

const device = fs.openSync('/dev/wallet/request', 'r+');
const contextDevice = fs.openSync('/dev/wallet/context');
const contextRead = Buffer.alloc(CONTEXT_SIZE);
const firstRead = Buffer.alloc(PAGE);
let lastId = 0;
let current;

/** The inputs and data objects of one request. */
class Request {
  inputs = [];
  outputId;
  #limit;
  #inputIds = new Map();
  // By id: its bytes, whether their memory holds nothing else, and the views that were given out.
  #objects = new Map();

  constructor(limit) {
    this.#limit = limit;
  }

  create(length) {
    if (!Number.isInteger(length)) throw new TypeError("an object's length is an integer");
    if (length < 0 || length > this.#limit) {
      throw new RangeError(
        `an object has 0 to ${this.#limit} bytes (\`max_object\` in wallet.toml), not ${length}`,
      );
    }
    return this.#add(Buffer.from(new ArrayBuffer(length)), true);
  }

  /** Takes the next input from the device, which moves its pages. */
  readInput(kind, length) {
    const room = Buffer.allocUnsafeSlow(length + PAGE);
    const end = fs.readSync(device, room);
    let input = room.subarray(end - length, end);
    if (kind === 'o') {
      this.#inputIds.set(this.inputs.length, this.#add(input, true));
      input = this.get(lastId);
    }
    this.inputs.push(kind === 'c' ? values.decode(input) : input);
  }

  input(index) {
    if (!Number.isInteger(index) || !(index in this.inputs)) {
      throw new RangeError(`there is no input ${index}: this request has ${this.inputs.length}`);
    }
    if (!this.#inputIds.has(index)) {
      if (!Buffer.isBuffer(this.inputs[index])) {
        throw new TypeError(`input ${index} is not bytes or a data object`);
      }
      this.#inputIds.set(index, this.#add(this.inputs[index], false));
    }
    const id = this.#inputIds.get(index);
    return [id, this.#object(id).bytes.length];
  }

  get(id) {
    const { bytes, views } = this.#object(id);
    const view = bytes.subarray();
    views.add(view);
    return view;
  }

  output(id) {
    if (this.outputId !== undefined) {
      throw new Error(`object ${this.outputId} is this request's one output already`);
    }
    const object = this.#object(id);
    const bytes = object.isAlone ? object.bytes : Buffer.from(new Uint8Array(object.bytes).buffer);
    write('o', bytes);
    this.outputId = id;
    structuredClone(bytes.buffer, { transfer: [bytes.buffer] }); // detaches every view
  }

  /** The object that `view` shows all of. */
  find(view) {
    for (const [id, { bytes, isAlone, views }] of this.#objects) {
      const same = (key) => view[key] === bytes[key];
      if (views.has(view) || (isAlone && ['buffer', 'byteOffset', 'length'].every(same))) return id;
    }
    return undefined;
  }

  #add(bytes, isAlone) {
    this.#objects.set(++lastId, { bytes, isAlone, views: new WeakSet() });
    return lastId;
  }

  #object(id) {
    if (!this.#objects.has(id)) throw new RangeError(`this request has no object ${String(id)}`);
    if (id === this.outputId) throw new RangeError(`object ${id} was handed over by output()`);
    return this.#objects.get(id);
  }
}

function write(verb, data) {
  (gramine.isOn ? gramine.write : fs.writevSync)(device, [Buffer.from(verb), data]);
}

/** The current request. */
function request() {
  if (!current) throw new Error('data objects exist only during a request, not at import');
  return current;
}

/** Makes the next answer go nowhere. */
function rehearse() {
  write('w', NOTHING);
}

/** Waits for a request: a zero and its one small input, or else the list of its inputs. */
function receive() {
  return Buffer.from(firstRead.subarray(0, fs.readSync(device, firstRead)));
}

/** Whether what `receive` gave only asks how loading the function went. */
function isTrial(received) {
  return received[0] === TRIAL;
}

/** The id of the current request, and the name of its caller unless that is anonymous. */
function context() {
  const end = fs.readSync(contextDevice, contextRead);
  const caller = contextRead.toString('utf8', ID_SIZE, end) || null;
  return { id: contextRead.toString('hex', 0, ID_SIZE), caller };
}

/** The event of what `receive` gave. */
function begin(received, description) {
  current = new Request(description.max_object ?? DEFAULT_MAX_OBJECT);
  const { inputs } = current;
  if (received[0] === 0) {
    inputs.push(values.decode(received.subarray(1)));
  } else {
    for (let at = 0; at + ENTRY <= received.length; at += ENTRY) {
      const length = Number(received.readBigUInt64LE(at + 1));
      current.readInput(String.fromCharCode(received[at]), length);
    }
  }
  return inputs.length === 1 ? inputs[0] : [...inputs];
}

/** The answer of a handler that has given `result`: a verb of the device, and its data. */
function answerWith(result) {
  const id = result instanceof Uint8Array ? current.find(result) : undefined;
  if (current.outputId === undefined && id !== undefined) current.output(id);
  if (current.outputId !== undefined) {
    if (result != null && id !== current.outputId) {
      throw new Failure('the handler returned a result after output(): a request has one');
    }
    return ['f', NOTHING];
  }
  if (result instanceof Uint8Array) return ['b', result];
  try {
    return ['c', values.encode(result)];
  } catch (error) {
    if (!(error instanceof values.NotPlain)) throw error;
    throw new Failure(`the handler's result is not serialisable: ${error.message}`);
  }
}

function failure(told, cause) {
  return ['e', encode(told, cause)];
}

/** Returns after a rehearsal, or at the next request if the function keeps its state. */
function end([verb, data]) {
  write(verb, data);
  current = undefined;
}

module.exports = {
  answerWith,
  begin,
  context,
  end,
  failure,
  isTrial,
  receive,
  rehearse,
  request,
};
