"""Runs one check of the LibOS. Each asserts what Linux does, but for those in `differences`."""

import of_controls
import of_differences
import of_files
import of_memory
import of_sockets
import of_tasks
import of_terminals

_ALL = (of_controls, of_differences, of_files, of_memory, of_sockets, of_tasks, of_terminals)
MODULES = {module.__name__: module for module in _ALL}


def handler(event):
    module, name = event.split(".")
    return getattr(MODULES[f"of_{module}"], name)()
