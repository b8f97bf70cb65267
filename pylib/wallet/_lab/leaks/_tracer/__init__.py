"""Follows data through a handler, one bytecode instruction at a time.

This package runs in the handler's process, under the zygote's CPython, where the rest of
Wallet is absent. So it imports only itself, the standard library and the zygote's bootstrap.
"""
