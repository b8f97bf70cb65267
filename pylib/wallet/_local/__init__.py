"""Runs the Python zygote's own modules in an ordinary process, for unit tests of handlers.

Only what lies under those modules is replaced: the device, the I/O trustlet and the storage
service. None of it protects anything, and all of it is portable.
"""
