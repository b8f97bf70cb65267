"""Samples of the Azure Functions traces, which lie beside the checkout."""

import json
import subprocess
import sys

from testkit.apps import WALLET
from testkit.shared_data import shared_data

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
    trace = shared_data("azure") / "2019-dirigent-500"
    command = [WALLET, "simulate", trace, *scale, *options, "--json"]
    study, seconds, kib = json.loads(
        subprocess.check_output([sys.executable, "-c", METER, *command])
    )
    print(f"{seconds:.1f} s, {kib >> 10} MiB")
    assert study["trace"]["invocations"] == 4_117_392
    assert seconds < 10
    assert kib < 1 << 20
    [run] = study["runs"]
    return run
