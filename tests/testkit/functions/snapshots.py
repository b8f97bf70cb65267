"""Runs a function's requests on the host harness, and tells whether its snapshot was kept whole."""

import re
from textwrap import dedent

from wallet._provider.builder import build

from testkit.apps import write
from testkit.functions.host_harness import serve

REQUESTS = 3


def built(folder, source, settings="", files=None):
    """The function of `source`, in which line 1 is the first that is not blank."""
    name = "index.js" if "exports.handler" in source else "function.py"
    toml = f"version = 1\n[functions.f]\n{settings}"
    files = {name: dedent(source).lstrip(), "wallet.toml": toml} | (files or {})
    return build(write(folder, files)).functions["f"]


def run(function, options=()):
    """The results of some requests, all of which succeed, and the notices in each one's log."""
    results, log = serve(function, *[None] * REQUESTS, options=options)
    assert len(results) == REQUESTS, log
    return results, list(dict.fromkeys(re.findall(r"^\[wallet: (.*)\]$", log, re.MULTILINE)))


def quick(function):
    """The results of a function that has all of its start in its snapshot."""
    results, notices = run(function)
    assert notices == [], notices
    return results


def sorted_out(results):
    """The results' keys whose values are new each time, and those that are always the same."""
    counts = {key: len({repr(each[key]) for each in results}) for key in results[0]}
    fresh, same = ({key for key in counts if counts[key] == n} for n in (len(results), 1))
    return fresh, same
