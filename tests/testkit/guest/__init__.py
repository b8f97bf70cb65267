"""Functions that tests call in a node's guest, through `testkit.machines.in_guest`.

The host imports these modules to name their functions, so an import must do nothing. The guest has
only this package, the standard library and its part of `wallet`.
"""
