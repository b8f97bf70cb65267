"""Runs one check of the LibOS. Each asserts what Linux does, but for those in `differences`."""

import importlib


def handler(event):
    module, name = event.split(".")
    return getattr(importlib.import_module(f"of_{module}"), name)()
