"""Data objects for unit tests. UNPROTECTED: they are ordinary memory (docs/testing.md)."""

from wallet._local.runtime import api, unprotected

__all__ = ["create", "get", "input", "output"]

create = unprotected(api.objects.create)
get = unprotected(api.objects.get)
input = unprotected(api.objects.input)
output = unprotected(api.objects.output)
