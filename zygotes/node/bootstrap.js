// The life of a Node.js zygote: preload, load one function, serve its requests.
//
// Opening /dev/wallet/function, and the first read of a request, seal the process and return in a
// copy of it. Whatever can be done before a seal is, since every copy then has it for nothing.
'use strict';

const fs = require('node:fs');

const { attempt, finishLookups, nextTurn } = require('./attempts');
const awslambda = require('./awslambda');
const context = require('./context');
const entropy = require('./entropy');
const environment = require('./environment');
const exchange = require('./exchange');
const { Failure, IMPORT_FAILED, explain, notePreload, toCaller } = require('./failures');
const { Handler } = require('./handlers');
const hooks = require('./hooks');
const logging = require('./logging');
const modules = require('./modules');
const noted = require('./noted');
const { STEPS, leaveOut, plan, seal, setVariables } = require('./plan');
const provided = require('./provided');
const values = require('./values');
const watch = require('./watch');

const DEVICE = '/dev/wallet';
const { FOLDER } = modules;
const REHEARSED = [
  async (event) => event,
  (event) => event,
  (event, _, callback) => callback(console.log('%s', '', { id: '' })),
];

// The reply to the current request, from when the handler has answered until it is sent.
let unsent;

async function main() {
  const listed = fs.readFileSync('/etc/wallet/preload', 'utf8').split('\n').filter(Boolean);
  const preloaded = listed.filter((line) => !plan.unloaded.includes(line));
  entropy.install();
  noted.install();
  provided.install(FOLDER);
  logging.install();
  awslambda.install();
  // As on Lambda, an answer stands although the function then calls `process.exit`.
  process.on('exit', () => unsent && exchange.end(unsent));
  watch.start();
  entropy.prime();
  entropy.excuseResolvers();
  if (preloaded.length > 0 && !plan.hasVariables) environment.noteLookups();
  await preload(preloaded);
  // V8 compiles a function when it is first called, which would otherwise be in every request.
  for (const handler of REHEARSED) {
    const event = { '': [0, 0.5, '', Buffer.alloc(1), null, true] };
    await rehearse({ handler: new Handler(handler), description: { timeout: 60 } }, event);
  }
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
  for (const notice of notices) logging.notice(notice);
  const isUnfinished = loaded.value && plan.steps < STEPS.length;
  const isHeld = isUnfinished && !plan.reached;
  if (isHeld) {
    seal();
    renew();
    loaded = await take(loaded, plan.steps, STEPS.length);
  }

  for (let isRenewed = isHeld; ; isRenewed = false) {
    const request = exchange.receive();
    if (!isRenewed) renew();
    if (plan.reached && !exchange.isTrial(request)) {
      [loaded, plan.steps] = [await take(loaded, plan.steps, STEPS.length), STEPS.length];
    }
    if ('error' in loaded) exchange.end(exchange.failure(IMPORT_FAILED, explain(loaded.error)));
    else if (exchange.isTrial(request)) exchange.end(['c', values.encode({ notices })]);
    else await answer(loaded.value, request, hooks.after.length > 0);
    // Only a function that keeps its state gets here, and then with its next request.
    require.cache[`${__dirname}/store.js`]?.exports.disconnect();
  }
}

/** Makes a copy of a snapshot a process of its own. */
function renew() {
  context.startClock();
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
  for (const event of plan.reached ? [] : (value.description.warmup ?? [])) {
    const cause = await rehearse(value, event);
    if (cause !== undefined) {
      return { error: new Failure(`the \`warmup\` request of wallet.toml failed:\n${cause}`) };
    }
  }
  return { value };
}

async function rehearse(value, event) {
  exchange.rehearse();
  const cause = await answer(value, Buffer.concat([Buffer.alloc(1), values.encode(event)]));
  context.leave();
  return cause;
}

/** Answers `request`, and gives the cause if that was a failure. */
async function answer({ handler, description }, request, restores = false) {
  const send = (result) => {
    const reply = exchange.answerWith(result);
    // With kept state, a process that is about to exit would take the next request with it.
    if (!description.keep_state) unsent = reply;
    return reply;
  };
  const outcome = await attempt('the handler', async (run) => {
    if (restores) await hooks.runAfter();
    const event = exchange.begin(request, description);
    return handler.call(event, context.enter(description), run, send);
  });
  unsent = undefined;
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
      await modules.load(name);
    } catch (error) {
      if (name === line) {
        fs.writeSync(2, `cannot preload ${name}:\n${explain(error)}\n`);
        process.exit(1);
      }
      notePreload(name, error);
    }
  }
}

/** The function's description. It is then ready to be loaded. */
async function describe() {
  const description = JSON.parse(fs.readFileSync(`${FOLDER}/.wallet/function.json`, 'utf8'));
  if (description.version !== 1) {
    throw new Failure(`this zygote cannot run a function of version ${description.version}`);
  }
  setVariables(description);
  if (description.secrets) require('./handles').install(description.secrets);
  process.chdir(FOLDER);
  return { description };
}

async function load({ description }) {
  for (const part of [awslambda, logging, modules]) part.configure(process.env);
  // A guessed preload only saves time, but a function may count on one that it has listed.
  for (const name of plan.unloaded) if (!name.endsWith('?')) await modules.load(name);
  const handler = await modules.loadHandler(description.handler);
  // A promise that the import has left rejected fails the import, and not some request.
  await nextTurn();
  // In the warm-up they would be refused, and the snapshot would keep that failure.
  if (description.warmup?.length > 0) await finishLookups();
  return { handler: new Handler(handler, description.keep_state), description };
}

main();
