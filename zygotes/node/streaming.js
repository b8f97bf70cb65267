// Lambda's streaming handlers, whose result is all that they have written.
'use strict';

const { Writable } = require('node:stream');
const { finished } = require('node:stream/promises');

const { Failure } = require('./failures');

// Wrappers such as Sentry's and Datadog's copy this mark from the handler to their own function.
const MARK = Symbol.for('aws.lambda.runtime.handler.streaming');

class ResponseStream extends Writable {
  #pieces = [];
  #prelude;

  constructor() {
    super({ decodeStrings: false });
  }

  /** Has `stream` answer with an HTTP response, whose status, headers and cookies are given. */
  static from(stream, prelude) {
    stream.#prelude = JSON.parse(JSON.stringify(prelude ?? {}));
    return stream;
  }

  /** A result has no content type. */
  setContentType() {}

  /** AWS's tutorial ends with this call. */
  finished() {
    return finished(this);
  }

  write(chunk, ...rest) {
    const isData = typeof chunk === 'string' || chunk instanceof Uint8Array;
    return super.write(isData ? chunk : JSON.stringify(chunk), ...rest);
  }

  _write(chunk, encoding, done) {
    // Bytes are copied, since the writer may now use its buffer again.
    const isText = typeof chunk === 'string' && /^utf-?8$/i.test(encoding);
    this.#pieces.push(isText ? chunk : Buffer.from(chunk, encoding));
    done();
  }

  /** The body is text if only text was written. */
  static result(stream) {
    const pieces = stream.#pieces;
    const bytes = (piece) => (typeof piece === 'string' ? Buffer.from(piece) : piece);
    const isText = pieces.every((piece) => typeof piece === 'string');
    const body = isText ? pieces.join('') : Buffer.concat(pieces.map(bytes));
    return stream.#prelude ? { ...stream.#prelude, body } : body;
  }
}

function streamifyResponse(handler) {
  handler[MARK] = 'response';
  return handler;
}

function isStreaming(handler) {
  return Boolean(handler[MARK]);
}

/** Resolves to the result, once the handler has returned and its stream has ended. */
async function collect(handler, event, context, run) {
  const stream = new ResponseStream();
  const returned = async () => {
    await handler(event, stream, context);
    run.whenIdle = () => stream.destroy(new Failure('the handler never ends its response stream'));
  };
  await Promise.all([finished(stream), returned()]);
  return ResponseStream.result(stream);
}

const HttpResponseStream = { from: ResponseStream.from };

module.exports = { HttpResponseStream, collect, isStreaming, streamifyResponse };
