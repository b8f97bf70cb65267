// Finds the lines that drew randomness or left a child running, which a snapshot would repeat.
//
// JavaScript draws through `crypto`, which `entropy` watches. The LibOS sees what native code does.
'use strict';

const childProcess = require('node:child_process');
const fs = require('node:fs');
const threads = require('node:worker_threads');

const DREW = 'draws randomness that Wallet cannot renew';
const LEFT_CHILD = 'leaves a child process running';
const LEFT_WORKER = 'leaves a worker running';
const ENTRY = 5; // of the LibOS's news: a kind and a mark
const DEEPEST = 100;

const device = fs.openSync('/dev/wallet/snapshot', 'r+');
const news = Buffer.alloc(100 * ENTRY);
// The part is the module that is being preloaded, or the step that is being taken.
const state = { isOn: false, part: '' };
const starts = new Map();
const workers = new Map();
const found = new Map();

/** Where something was done: in which part of the start, and under which frames, inmost first. */
class Site {
  part = state.part;

  constructor(stack) {
    this.stack = stack;
  }

  /** The function's own line, unless that only loads the module that is to blame. */
  get place() {
    const frame = this.stack.find(({ isOwn, isTop }) => isOwn || isTop) ?? this.stack.at(-1);
    return frame?.place ?? '*';
  }

  /** Whether it lies under a line, a file or a folder in `places`. */
  isAmong(places) {
    const isUnder = (name, { file, place }) => name === place || `${file}/`.startsWith(`${name}/`);
    return places.some((name) => name === '*' || this.stack.some((each) => isUnder(name, each)));
  }
}

function start() {
  fs.writeSync(device, 'w');
  state.isOn = true;
  const around = (call, site) => {
    read(new Site([]));
    try {
      return call();
    } finally {
      read(site);
    }
  };
  intercept(process, ['dlopen'], around);
  intercept(childProcess, ['execFileSync', 'execSync', 'spawnSync'], around);
  intercept(childProcess.ChildProcess.prototype, ['spawn'], around);
  // A worker has generators of its own, which `entropy` cannot reach.
  threads.Worker = new Proxy(threads.Worker, {
    construct(...parts) {
      const worker = Reflect.construct(...parts);
      if (state.isOn) workers.set(worker, here());
      return worker;
    },
  });
}

/** Until the snapshot, has `action(call, site, parameters)` make each call of those methods. */
function intercept(owner, names, action) {
  const apply = (target, self, parameters) => {
    const call = () => Reflect.apply(target, self, parameters);
    return state.isOn ? action(call, here(), parameters) : call();
  };
  for (const name of names) {
    Object.defineProperty(owner, name, { value: new Proxy(owner[name], { apply }), writable: true });
  }
}

function here() {
  const { prepareStackTrace, stackTraceLimit } = Error;
  Object.assign(Error, { prepareStackTrace: (_, calls) => calls, stackTraceLimit: DEEPEST });
  const calls = new Error().stack;
  Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  const stack = calls.flatMap((call) => {
    const path = /^(?:file:\/\/)?(\/(?:function|node_modules)\/.*)/.exec(call.getFileName())?.[1];
    if (!path) return [];
    const file = path.replace(/^.*\/node_modules\/|^\/function\//, '');
    return {
      file,
      place: `${file}:${call.getLineNumber()}`,
      name: call.getFunctionName(),
      isOwn: !path.includes('/node_modules/'),
      isTop: call.getEnclosingLineNumber() === 1 && call.getEnclosingColumnNumber() === 1,
    };
  });
  return new Site(stack);
}

function blame(site, deed = DREW) {
  found.set([site.part, ...site.stack.map(({ place }) => place)].join('\n'), { site, deed });
}

/** Takes the LibOS's news, of which the first thread's are at `site`. Gives the children. */
function read(site, mayDraw = false) {
  const children = [];
  for (let end = news.length; end === news.length; ) {
    end = fs.readSync(device, news);
    for (let at = 0; at < end; at += ENTRY) {
      const [kind, mark] = [String.fromCharCode(news[at]), news.readUInt32LE(at + 1)];
      const origin = starts.get(mark) ?? new Site([]);
      if (kind === 's') starts.set(mark, site);
      else if (kind === 'c') children.push({ site: origin, deed: LEFT_CHILD });
      else if (kind === 't') blame(origin);
      else if (!mayDraw) blame(site);
    }
  }
  return children;
}

/** Ends the part that was under way, and begins `part`. */
function enter(part) {
  if (state.isOn) read(new Site([]));
  state.part = part;
}

/** Calls `draw`, whose randomness will be renewed. */
function excuse(draw) {
  read(new Site([]));
  draw();
  read(new Site([]), true);
}

/** Stops, and gives what a snapshot taken now would repeat: each site, and what was done there. */
function finish() {
  const children = read(new Site([]));
  state.isOn = false;
  const running = [...workers].filter(([worker]) => worker.threadId !== -1);
  return [
    ...found.values(),
    ...children,
    ...running.map(([, site]) => ({ site, deed: LEFT_WORKER })),
  ];
}

module.exports = { blame, device, enter, excuse, finish, intercept, start };
