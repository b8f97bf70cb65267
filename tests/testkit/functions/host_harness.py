"""Runs a built function on the LibOS's host harness."""

import io
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import cbor2
from wallet._build.firmware import CHECKOUT

_PACKAGE = "wallet-libos-harness"


@cache
def program():
    subprocess.run(["cargo", "build", "-q", "--release", "-p", _PACKAGE], cwd=CHECKOUT, check=True)
    return CHECKOUT / "target/release" / _PACKAGE


class Inputs(list):
    """The several inputs of one request, as after a fan-out."""


def serve(function, *events, options=()):
    """The results of the requests that have one, and the logs and failures of all."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "function").write_bytes(function.archive)
        requests = []
        for number, event in enumerate(events):
            inputs = event if isinstance(event, Inputs) else [event]
            files = {f"{number}.{index}": value for index, value in enumerate(inputs)}
            for name, value in files.items():
                Path(folder, name).write_bytes(cbor2.dumps(value))
            requests.append(",".join(files))
        command = [program(), *options, function.zygote.image, "function", *requests]
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=300)
    stream, results = io.BytesIO(done.stdout), []
    while stream.tell() < len(done.stdout):
        results.append(cbor2.load(stream))
    return results, done.stderr.decode()
