"""Samples of the Azure Functions traces, which lie beside the checkout."""

import json
import subprocess
import sys

import pytest
from wallet._build.firmware import CHECKOUT

from testkit.apps import WALLET

AZURE = CHECKOUT.parent / "shared/data/azure"
needs_azure = pytest.mark.skipif(not AZURE.is_dir(), reason=f"there are no traces in {AZURE}")
# Linux counts in a child's peak the memory of the process that started it, so a small one must.
METER = """
import json, resource, subprocess, sys
study = json.loads(subprocess.check_output(sys.argv[1:]))
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([study, usage.ru_utime + usage.ru_stime, usage.ru_maxrss]))
"""


def at_the_papers_size(*options):
    """The one run that `options` choose, which must take under 10 s of CPU time and 1 GiB."""
    scale = ["--minutes=30", "--copies=8", "--load=3"]
    command = [WALLET, "simulate", AZURE / "2019-dirigent-500", *scale, *options, "--json"]
    study, seconds, kib = json.loads(
        subprocess.check_output([sys.executable, "-c", METER, *command])
    )
    print(f"{seconds:.1f} s, {kib >> 10} MiB")
    assert study["trace"]["invocations"] == 4_117_392
    assert seconds < 10
    assert kib < 1 << 20
    [run] = study["runs"]
    return run
