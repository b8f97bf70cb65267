// Decides what a function's snapshot may hold, and leaves the rest to each request.
//
// A process cannot take back what it has done. So the bootstrap does all, looks for faults, and if
// there are any has the LibOS start it again with a plan that leaves their parts out.
'use strict';

const fs = require('node:fs');

const environment = require('./environment');
const { device } = require('./watch');

// What follows the preload, in order. Once a step is left to each request, so are the later ones.
const STEPS = ['the import', 'the warm-up', 'the hooks before the snapshot'];
const MAX_NOTICES = 20;

// Which modules are not to be preloaded, how many steps go into the snapshot, and why, by place.
const note = fs.readFileSync('/dev/wallet/restarted', 'utf8');
const plan = note ? JSON.parse(note) : { unloaded: [], steps: STEPS.length, notices: {} };
// What the last start has tried to connect to. Only a request may do that.
plan.reached = fs.readFileSync('/dev/wallet/reached', 'utf8');
if (plan.reached) {
  plan.steps = 0;
  plan.notices = {
    '':
      `the import connects to ${plan.reached}, and no snapshot may hold a connection or what ` +
      'came over one. So each request repeats the import, which a deploy cannot check, and there ' +
      'is no warm-up. To spare that time, connect in the handler or in a hook after the restore',
  };
}

/** Has the LibOS start the bootstrap again. `variables`, as NAME=value, hold for all later starts. */
function restart(variables = []) {
  fs.writeSync(device, [`r${JSON.stringify(plan)}`, ...variables].join('\0'));
}

/** Gives the function its variables, by starting again if that is the only way. */
function setVariables(description) {
  const late = plan.hasVariables ? [] : environment.install(description);
  plan.hasVariables = late.length > 0 || plan.hasVariables;
  if (late.length > 0) restart(late);
}

/** Starts again without each part that has one of the `faults`, if there is any left to drop. */
function leaveOut(faults, preloaded) {
  const { steps, notices } = plan;
  const modules = preloaded.filter((name) => faults.some(({ site }) => site.part === name));
  // Any of the later ones may load what was dropped, and each try is a whole start.
  const isSecondTry = modules.length > 0 && plan.unloaded.length > 0;
  plan.unloaded.push(...(isSecondTry ? preloaded.slice(preloaded.indexOf(modules[0])) : modules));
  for (const { site, deed } of faults) {
    const step = STEPS.indexOf(site.part);
    if (step >= 0) plan.steps = Math.min(plan.steps, step);
    const module = site.part.replace(/\?$/, '');
    const outcome = step >= 0 ? `each request repeats ${site.part}` : `${module} is not preloaded`;
    if (site.place in notices || Object.keys(notices).length < MAX_NOTICES) {
      notices[site.place] = notice(site, deed, outcome);
    }
  }
  if (modules.length > 0 || plan.steps < steps) restart();
}

function notice({ place, stack }, deed, outcome) {
  const who = place === '*' ? 'Code at an unknown line' : place;
  const within = stack.length > 0 && stack[0].place !== place ? ` (in ${stack[0].place})` : '';
  return (
    `${who} ${deed}${within}, so ${outcome}. If all requests may share what it has made, ` +
    `add "${place}" to the function's \`snapshot_safe\` in wallet.toml`
  );
}

/** Seals the snapshot, and returns in a trustlet whose request is still to be received. */
function seal() {
  fs.writeSync(device, 's');
}

module.exports = { STEPS, leaveOut, plan, seal, setVariables };
