// Turns an exception into what its caller is told.
'use strict';

const util = require('node:util');

const failedPreloads = new Map();

/** A failure whose message is all that the caller needs. */
class Failure extends Error {}

/** Keeps why the zygote could not load `name`. A second attempt often hides that. */
function notePreload(name, error) {
  failedPreloads.set(name, stack(error));
  console.error(`cannot preload ${name}:\n${failedPreloads.get(name)}`);
}

/** The stack of `error`, and that of any failed preload which it runs through. */
function explain(error) {
  if (error instanceof Failure) return error.message;
  const text = stack(error);
  const earlier = [...failedPreloads].filter(([name]) => text.includes(`node_modules/${name}/`));
  const note = ([name, first]) =>
    `The zygote had already failed to load ${name}, which may be the cause:\n${first}`;
  return [text, ...earlier.map(note)].join('\n\n');
}

/** The error and its stack, without the frames of the bootstrap and of Node's internals. */
function stack(error) {
  const isHidden = (line) => line.includes(__dirname) || /^\s+at .*\bnode:internal\//.test(line);
  const text = error instanceof Error ? String(error.stack) : `Uncaught ${util.inspect(error)}`;
  const lines = text.split('\n').filter((line) => !isHidden(line));
  if (error?.cause !== undefined) lines.push(`Caused by: ${error.cause?.message ?? error.cause}`);
  return lines.join('\n');
}

module.exports = { Failure, explain, notePreload };
