// Has the I/O trustlet use a secret that the function knows only by its handle (docs/secrets.md).
'use strict';

const { ask, SECRETS, MOST } = require('./handles');

/** The handle is not for this operation, or the token is not valid. */
class SecretError extends Error {
  name = 'SecretError';
}

/** A token with `claims`, signed by the secret with the handle `key`. */
function signJwt(key, claims, { algorithm = null, header = {} } = {}) {
  return operate('sign_jwt', { key, claims, algorithm, header });
}

/**
 * The claims of `token`, if `key` signed it and it is valid now. `key` is a secret's handle, or
 * public: a key or certificate in PEM, a JWK or a JWK set.
 */
function verifyJwt(key, token, { audience = null, issuer = null } = {}) {
  const text = typeof key === 'object' ? JSON.stringify(key) : key;
  return operate('verify_jwt', { key: text, token, audience, issuer });
}

/** Whether the two stand for the same text. Each is a handle or a plain string. */
function equal(a, b) {
  return operate('equal', { a, b }) === true;
}

function operate(operation, values) {
  const request = Buffer.from(JSON.stringify({ operation, ...values }));
  if (request.length > MOST / 2) {
    throw new SecretError(`the arguments of ${operation} are over ${MOST / 2} bytes`);
  }
  let answer;
  try {
    answer = JSON.parse(ask(SECRETS, request));
  } catch (error) {
    if (error.code !== 'EACCES') throw error;
    throw new Error(
      'wallet.secrets works only during a request, in a function that has `secrets` or ' +
        '`secret_input` in wallet.toml',
    );
  }
  if ('error' in answer) throw new SecretError(answer.error);
  return answer.result;
}

module.exports = { SecretError, signJwt, verifyJwt, equal };
