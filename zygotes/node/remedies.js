// What a function's provider can do about a package that is missing or fails to load.
'use strict';

const fs = require('node:fs');

const MISSING = /Cannot find (?:module|package) '((?:@[\w.-]+\/)?\w[\w.-]*)['/]/;
const AWS_SDK = /^@aws-sdk\/|^aws-sdk$/;
// Written by pylib/wallet/_build/npm_scripts.py: the advice for each package, by its folder.
const UNBUILT = '/etc/wallet/unbuilt.json';

/** Paragraphs of advice for the error whose message and stack are `text`. */
function remedies(text) {
  const name = MISSING.exec(text)?.[1];
  // A migrated zygote has no such file, and the function's own copies have been built.
  const unbuilt = fs.existsSync(UNBUILT) ? JSON.parse(fs.readFileSync(UNBUILT)) : {};
  const inZygote = text.replaceAll('/function/node_modules/', '');
  const involved = Object.keys(unbuilt).filter((folder) => inZygote.includes(`/${folder}/`));
  const advice = involved.map((folder) => unbuilt[folder]);
  if (!name || fs.existsSync(`/node_modules/${name}`)) return advice;
  const why = AWS_SDK.test(name) ? "Unlike Lambda's, this runtime has no AWS SDK. " : '';
  const remedy =
    `${why}If the function needs ${name}, run \`npm install --save-prod ${name}\`: ` +
    'Wallet installs the `dependencies` of package.json, and not its `devDependencies`';
  return [remedy, ...advice];
}

module.exports = { remedies };
