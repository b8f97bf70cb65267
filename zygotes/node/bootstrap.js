// The life of a Node.js zygote: preload, load one function, serve its requests.
//
// Opening /dev/wallet/function, and the first read of a request, seal the process and return in a
// copy of it. Whatever can be done before a seal is, since every copy then has it for nothing.
'use strict';

const fs = require('node:fs');
const { createRequire } = require('node:module');
const { pathToFileURL } = require('node:url');
const util = require('node:util');

const entropy = require('./entropy');
const exchange = require('./exchange');
const { Failure, IMPORT_FAILED, explain, notePreload, toCaller } = require('./failures');
const handlers = require('./handlers');
const hooks = require('./hooks');
const noted = require('./noted');
const { STEPS, leaveOut, plan, seal } = require('./plan');
const provided = require('./provided');
const values = require('./values');
const watch = require('./watch');

const DEVICE = '/dev/wallet';
const FOLDER = '/function';
const SUFFIXES = ['.js', '.mjs', '.cjs'];
const requireAsFunction = createRequire(`${FOLDER}/`);

async function main() {
  const listed = fs.readFileSync('/etc/wallet/preload', 'utf8').split('\n').filter(Boolean);
  const preloaded = listed.filter((line) => !plan.unloaded.includes(line));
  entropy.install();
  noted.install();
  provided.install(FOLDER);
  watch.start();
  entropy.prime();
  await preload(preloaded);
  // V8 compiles a function when it is first called, which would otherwise be in every request.
  const echo = { handler: (event) => event, description: {} };
  await rehearse(echo, { '': [0, 0.5, '', Buffer.alloc(1), null, true] });
  await rehearse({ ...echo, handler: () => {} }, null);
  util.format(process.stdout.fd, process.stderr.fd, { id: '' });
  fs.closeSync(fs.openSync(`${DEVICE}/function`));

  entropy.prime();
  renew();
  // Only a reply is encrypted, so the cause of a failure waits for a request.
  let loaded = await take(await attempt('reading its description', describe), 0, plan.steps);
  const faults = watch.finish();
  if (loaded.value) {
    const vouched = loaded.value.description.snapshot_safe ?? [];
    leaveOut(
      faults.filter(({ site }) => !site.isAmong(vouched)),
      preloaded,
    );
  }
  const notices = Object.values(plan.notices);
  for (const notice of notices) fs.writeSync(2, `[wallet: ${notice}]\n`);
  const isUnfinished = loaded.value && plan.steps < STEPS.length;
  if (isUnfinished) {
    seal();
    renew();
    loaded = await take(loaded, plan.steps, STEPS.length);
  }

  for (let isRenewed = isUnfinished; ; isRenewed = false) {
    const request = exchange.receive();
    if (!isRenewed) renew();
    if ('error' in loaded) exchange.end(exchange.failure(IMPORT_FAILED, explain(loaded.error)));
    else if (exchange.isTrial(request)) exchange.end(['c', values.encode({ notices })]);
    else await answer(loaded.value, request, hooks.after.length > 0);
    // Only a function that keeps its state gets here, and then with its next request.
    require.cache[`${__dirname}/store.js`]?.exports.disconnect();
  }
}

/** Makes a copy of a snapshot a process of its own. */
function renew() {
  noted.forget();
  entropy.reseed();
}

/** Takes the steps from `first` until `end`, unless one fails. Each adds to `loaded.value`. */
async function take(loaded, first, end) {
  const steps = [
    (value) => attempt('loading the module', () => load(value)),
    warmUp,
    (value) => attempt('a hook', () => hooks.runBefore().then(() => value)),
  ];
  for (let step = first; step < end && loaded.value; step++) {
    watch.enter(STEPS[step]);
    loaded = await steps[step](loaded.value);
  }
  return loaded;
}

async function warmUp(value) {
  for (const event of value.description.warmup ?? []) {
    const cause = await rehearse(value, event);
    if (cause !== undefined) {
      return { error: new Failure(`the \`warmup\` request of wallet.toml failed:\n${cause}`) };
    }
  }
  return { value };
}

function rehearse(value, event) {
  exchange.rehearse();
  return answer(value, Buffer.concat([Buffer.alloc(1), values.encode(event)]));
}

/** Answers `request`, and gives the cause if that was a failure. */
async function answer(loaded, request, restores = false) {
  const work = async (whenIdle) => {
    if (restores) await hooks.runAfter();
    return serve(loaded, request, whenIdle);
  };
  const outcome = await attempt('the handler', work);
  const cause = 'error' in outcome ? explain(outcome.error) : undefined;
  exchange.end(outcome.value ?? exchange.failure(toCaller(outcome.error), cause));
  return cause;
}

/** Loads those modules. One whose name ends in "?" is allowed to fail. */
async function preload(lines) {
  for (const line of lines) {
    watch.enter(line);
    const name = line.replace(/\?$/, '');
    try {
      await requireOrImport(name, name);
    } catch (error) {
      if (name === line) {
        console.error(`cannot preload ${name}:\n${explain(error)}`);
        process.exit(1);
      }
      notePreload(name, error);
    }
  }
}

async function requireOrImport(name, url) {
  try {
    return { exports: requireAsFunction(name) };
  } catch (error) {
    // The same codes come from a CommonJS module that requires an ES module: `import` repeats them.
    if (!['ERR_REQUIRE_ESM', 'ERR_PACKAGE_PATH_NOT_EXPORTED'].includes(error?.code)) throw error;
    return { exports: await import(url).catch(throwWithPlace) };
  }
}

/** Node keeps the file and line of an ES module's syntax error out of its stack; `vm` adds them. */
function throwWithPlace(error) {
  // One that running code threw, as JSON.parse does, names its place already.
  if (error instanceof SyntaxError && !/\bfile:/.test(error.stack)) {
    require('node:vm').runInNewContext('throw error', { error });
  }
  throw error;
}

/** Resolves to `{value}` or `{error}`, however `work` and the callbacks that it starts may end. */
function attempt(what, work) {
  return new Promise((resolve) => {
    const fail = (error) => settle({ error });
    let idle = () => fail(new Failure(`${what} waits for something that can never happen`));
    // In a new turn of the loop, or Node would exit if the next request left it idle too.
    const starve = () => setImmediate(idle);
    const settle = (outcome) => {
      process.off('uncaughtException', fail).off('beforeExit', starve);
      resolve(outcome);
    };
    process.on('uncaughtException', fail).on('beforeExit', starve);
    work((action) => (idle = action)).then((value) => settle({ value }), fail);
  });
}

/** The function's description. It is then ready to be loaded. */
async function describe() {
  const description = JSON.parse(fs.readFileSync(`${FOLDER}/.wallet/function.json`, 'utf8'));
  if (description.version !== 1) {
    throw new Failure(`this zygote cannot run a function of version ${description.version}`);
  }
  if (description.secrets) require('./handles').install(description.secrets);
  process.chdir(FOLDER);
  return { description };
}

async function load({ description }) {
  // A guessed preload only saves time, but a function may count on one that it has listed.
  for (const name of plan.unloaded) if (!name.endsWith('?')) await requireOrImport(name, name);
  const path = description.handler.split('.');
  const name = path.pop();
  const file = SUFFIXES.map((suffix) => path.join('/') + suffix).find((each) =>
    fs.existsSync(`${FOLDER}/${each}`),
  );
  const { exports } = await requireOrImport(`./${file}`, pathToFileURL(`${FOLDER}/${file}`));
  const handler = exports?.[name] ?? exports?.default?.[name];
  if (typeof handler !== 'function') {
    const others = Object.keys(exports ?? {}).slice(0, 8);
    const found = others.length > 0 ? ` (it exports ${others.join(', ')})` : '';
    throw new Failure(`${file} exports no function ${name}(event)${found}`);
  }
  return { handler, description };
}

async function serve({ handler, description }, request, whenIdle) {
  const event = exchange.begin(request, description);
  const result = await handlers.call(handler, event, contextFor(description), whenIdle);
  return exchange.answerWith(result);
}

/** The second argument of a handler: AWS Lambda's, and the caller's name. */
function contextFor({ name, memory, timeout }) {
  const now = () => Number(process.hrtime.bigint() / 1_000_000n);
  const deadline = now() + Math.floor(timeout * 1000);
  const { id, caller } = exchange.context();
  return {
    caller,
    functionName: name,
    functionVersion: '$LATEST',
    memoryLimitInMB: String(Math.floor(memory / 2 ** 20)),
    awsRequestId: id,
    getRemainingTimeInMillis: () => Math.max(0, deadline - now()),
  };
}

main();
