"""Secrets for unit tests. UNPROTECTED: their values are in this process (docs/testing.md)."""

from wallet._local.runtime import api, unprotected

__all__ = ["SecretError", "equal", "sign_jwt", "verify_jwt"]

SecretError = api.secrets.SecretError
equal = unprotected(api.secrets.equal)
sign_jwt = unprotected(api.secrets.sign_jwt)
verify_jwt = unprotected(api.secrets.verify_jwt)
