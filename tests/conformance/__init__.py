"""`make conformance`: CPython's regression tests, on Linux and in a trustlet (docs/libos.md)."""
