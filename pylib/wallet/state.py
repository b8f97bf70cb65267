"""Sealed state for unit tests. UNPROTECTED: it is not encrypted (docs/testing.md)."""

from wallet._local.runtime import api, unprotected

__all__ = ["IntegrityError", "seal", "unseal"]

IntegrityError = api.state.IntegrityError
seal = unprotected(api.state.seal)
unseal = unprotected(api.state.unseal)
