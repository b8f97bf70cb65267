"""Runs the functions in `../shared/cases`, each of which has once failed."""

import json

from testkit.apps import wallet
from testkit.shared_data import shared_data

# The result of each, and what its log must hold. These need no package.
LIGHT = {
    "callback-drops-pending-work": ("done", "audit record written"),
    "context-not-passed": ("ok", ""),
    "context-succeed": ({"ok": True}, ""),
    "decimal-result": ({"price": 12.5}, ""),
    "find-library": (["libssl.so.3", "libm.so.6"], ""),
    "info-log-lost": (1, "\torder stored\n"),
    "no-environment": (["function", "/function", "us-east-1"], ""),
    "proc-files": ([], ""),
    "streamify": ("one two", ""),
}


def folder():
    return shared_data("../cases")


def run(node, case, *options, status=0):
    """The results of `wallet run`, and all else that it says."""
    done = wallet("run", folder() / case, "--name", node.name, *options, status=status)
    return [*map(json.loads, done.stdout.splitlines())], done.stderr


def check(node, case, result, logged):
    results, said = run(node, case)
    assert results == [result]
    assert logged in said
