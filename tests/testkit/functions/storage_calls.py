"""Calls `storage`, `nosql` and `wallet.state` in either real runtime, on the host harness."""

from functools import cache
from pathlib import Path

from wallet._provider.builder import build

from testkit.functions import gramine
from testkit.functions.host_harness import serve

APP = Path(__file__).parents[2] / "storage_app"
RUNTIMES = ["python", "node"]


def functions():
    return _built(gramine.current)


@cache
def _built(libos):
    return build(APP).functions


def call(target, *arguments, **options):
    return [target, arguments, options]


def run(runtime, options, *calls):
    """The result of each call, or its error as `TYPE: MESSAGE`."""
    results, log = serve(functions()[runtime], calls, options=options)
    assert results, log
    return results[0]
