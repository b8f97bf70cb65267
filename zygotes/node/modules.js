// Loads a function's modules and packages, of either kind, and finds its handler among them.
'use strict';

const fs = require('node:fs');
const Module = require('node:module');
const path = require('node:path');
const { pathToFileURL } = require('node:url');

const { Failure } = require('./failures');

const FOLDER = '/function';
const ENDINGS = ['.js', '.mjs', '.cjs', '/index.js']; // as in _build/handler_names.py
const NEEDS_IMPORT = /^ERR_(REQUIRE_ESM|REQUIRE_ASYNC_MODULE|PACKAGE_PATH_NOT_EXPORTED)$/;

// Not from the function's folder: Node would remember that it has no package.json yet.
const requireFromRoot = Module.createRequire('/');

/** Lets `require('lib/util')` find the function's own file, as on Lambda. */
function configure(env) {
  env.NODE_PATH ??= FOLDER;
  Module._initPaths();
}

/** The `{ exports }` of a package of the zygote, or of the file at an absolute path. */
async function load(name) {
  try {
    return { exports: requireFromRoot(name) };
  } catch (error) {
    if (/compileSourceTextModule/.test(error?.stack)) throwWithPlace(error);
    // The same codes come from a CommonJS module that requires an ES module: `import` repeats them.
    if (!NEEDS_IMPORT.test(error?.code)) throw error;
    const url = path.isAbsolute(name) ? pathToFileURL(name) : name;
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

/** The function that `name`, such as "src/app.handler", stands for. */
async function loadHandler(name) {
  const { file, members } = locate(name);
  const { exports } = await load(file);
  const within = (root) => members.reduce((owner, member) => owner?.[member], root);
  const handler = within(exports) ?? within(exports?.default);
  if (typeof handler === 'function') return handler;
  const others = Object.keys(exports ?? {}).slice(0, 8);
  const found = others.length > 0 ? ` (it exports ${others.join(', ')})` : '';
  const shown = file.replace(`${FOLDER}/`, '');
  throw new Failure(`${shown} exports no function ${members.join('.')}(event)${found}`);
}

/** A dot stands for a folder, or leads into the exports. The longest path that exists counts. */
function locate(name) {
  const parts = path.basename(name).split('.');
  for (let end = parts.length - 1; end > 0; end--) {
    const stem = path.join(FOLDER, path.dirname(name), ...parts.slice(0, end));
    const file = ENDINGS.map((ending) => stem + ending).find(fs.existsSync);
    if (file) return { file, members: parts.slice(end) };
  }
  throw new Failure(`the function has no module for the handler ${name}`);
}

module.exports = { FOLDER, configure, load, loadHandler };
