// Handlers that try the runtime from inside. python/cases.py has their twins.
const { spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const net = require('node:net');
const zlib = require('node:zlib');
const { objects, state } = require('wallet');

const say = (text) => process.stdout.write(`${text}\n`);
const seen = [];
const kept = {};
say('imported');

function attempt(action) {
  try {
    return action();
  } catch (error) {
    return `refused: ${error.message}`;
  }
}

function filled(length) {
  const id = objects.create(length);
  objects.get(id).fill(Buffer.from([...Array(251).keys()]));
  return id;
}

const atImport = [attempt(() => objects.create(1)), attempt(() => state.seal(Buffer.alloc(0)))];
const adler32 = (bytes) => zlib.deflateSync(bytes, { level: 0 }).subarray(-4).readUInt32BE();

const cases = {
  imported: () => atImport,
  make: (length) => objects.get(filled(length)),
  relay: (event) => event,
  describe: (...inputs) => inputs.map((each, n) => [objects.input(n + 1)[1], adler32(each)]),
  hand_on: () => objects.output(objects.input(1)[0]),
  parts: (view) => ({ whole: view, part: view.subarray(1, 3) }),
  scribble(length) {
    const id = filled(length);
    const view = objects.get(id);
    objects.output(id);
    view[0] = 0xff;
    if (view.length !== 0) throw new Error('not detached');
  },
  misuse() {
    const id = objects.create(1);
    say(attempt(() => objects.get(id + 1)));
    say(attempt(() => objects.create(-1)));
    say(attempt(() => objects.create(2 ** 26 + 1)));
    say(attempt(() => objects.create(1.5)));
    say(attempt(() => objects.input(1)));
    say(attempt(() => objects.input(0)));
    objects.output(id);
    say(attempt(() => objects.get(id)));
    say(attempt(() => objects.output(objects.create(1))));
    return 1;
  },
  remember(value) {
    say(value);
    seen.push(value);
    if (value === 'fail') throw new Error('as asked');
    return [seen, Math.random(), Date.now() / 1000];
  },
  reuse_object() {
    const earlier = kept.id;
    kept.id = objects.create(1);
    return attempt(() => objects.get(earlier).length);
  },
  async store(value) {
    const tables = require('nosql').nosql.get_instance();
    seen.push(value);
    await tables.insert('table', ['a', 1], ['b', 2], { seen });
    return (await tables.get('table', ['a', 1], ['b', 2])).seen;
  },
  async litter(withChild = true) {
    const probe = net.connect(5000, '127.0.0.1');
    const listening = await once(probe, 'connect').then(Boolean, () => false);
    const found = {
      memory: seen.length,
      ...(withChild && { processes: fs.readdirSync('/proc').filter(Number).length }),
      files: fs.readdirSync('/tmp'),
      descriptors: fs.readdirSync('/proc/self/fd').length,
      listening,
    };
    const server = net.createServer().listen(5000 + seen.length, '127.0.0.1');
    await once(server, 'listening');
    seen.push(server, withChild && spawn('sleep', ['999']));
    fs.mkdirSync(`/tmp/${seen.length}`);
    return found;
  },
  seal: state.seal,
  unseal: state.unseal,
};

exports.handler = ([name, ...parameters]) => cases[name](...parameters);
exports.relay = cases.relay;
