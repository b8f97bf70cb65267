// Lets a function require `storage` and `nosql`, which SeBS would have copied into its folder.
'use strict';

const Module = require('node:module');

/** Makes both modules the answer when the function in `folder` has none of that name. */
function install(folder) {
  const resolve = Module._resolveFilename;
  Module._resolveFilename = function (request, parent, ...rest) {
    try {
      return resolve.call(this, request, parent, ...rest);
    } catch (error) {
      const name = /^(?:\.\/)?(storage|nosql)(?:\.js)?$/.exec(request)?.[1];
      if (!name || !parent?.filename?.startsWith(`${folder}/`)) throw error;
      return `${__dirname}/${name}.js`;
    }
  };
}

module.exports = { install };
