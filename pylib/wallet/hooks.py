"""Hooks for unit tests. UNPROTECTED: `load` runs them, and takes no snapshot (docs/testing.md)."""

from wallet._local.runtime import api

__all__ = ["after_restore", "before_snapshot"]

after_restore = api.hooks.after_restore
before_snapshot = api.hooks.before_snapshot
