// What a function gets from `require('wallet')`. The zygote has this file as that package.
'use strict';

const { request } = require('/usr/lib/wallet/exchange');

/** Bytes that pass between the stages of a chain with no copy (docs/objects.md). */
exports.objects = {
  create: (length) => request().create(length),
  get: (id) => request().get(id),
  input: (index = 0) => request().input(index),
  output: (id) => request().output(id),
};

exports.CallerError = require('/usr/lib/wallet/failures').CallerError;
exports.hooks = require('/usr/lib/wallet/hooks').api;
exports.state = require('/usr/lib/wallet/state');
exports.secrets = require('/usr/lib/wallet/secrets');
