"""Runs cases of one of Gramine's suites, each of which starts Gramine and judges it."""

import hashlib
import inspect
import io
import ipaddress
import json
import os
import re
import shutil
import sys
import time
import tomllib
import unittest
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from importlib import import_module
from pathlib import Path

HERE = Path(__file__).parent
SYSTEM_FILE = re.compile(r'\[\[sgx.trusted_files]]\nuri = "file:(/(?!function).*)"\nsha256 = .*\n')
TERMINAL_LIBRARY = "/lib/x86_64-linux-gnu/libtinfo.so.6"


def handler(event):
    """[outcome, detail, seconds] by name, for the `cases` of `unit`, or all if that is None.

    Each start of Gramine gets `patience` seconds, or more if its test asks for more.
    """
    cases = load(event["unit"], event["patience"])
    return {name: run(cases[name]) for name in event["cases"] or cases}


def load(unit, patience):
    """The cases by name. They work in their own folder, and know its name."""
    folder = shutil.copytree(HERE / f"{unit}.d", "/tmp/regression")
    for path in (Path(folder), *Path(folder).rglob("*")):
        path.chmod(path.stat().st_mode | 0o200)
    for empty in ("tmp", "tmp_enc"):  # a function has no empty folders
        Path(folder, empty).mkdir(exist_ok=True)
    for manifest in Path(folder).glob("*.manifest"):
        manifest.write_text(for_this_image(manifest.read_text()))
    os.chdir(folder)
    os.environ.clear()
    os.environ["PATH"] = f"{HERE}/gramine:/usr/bin"
    sys.path.insert(0, folder)
    sys.modules["tomli"] = tomllib
    import_module("graminelibos.regression").RegressionTestCase.DEFAULT_TIMEOUT = patience
    classes = unittest.defaultTestLoader.loadTestsFromModule(import_module(unit))
    return {case.id(): case for each in classes for case in each if not is_left_out(case)}


def for_this_image(manifest):
    """`manifest`, which trusts the system files of the machine that wrote it, with the image's."""

    def trusted(found):
        # The image's shell is bash, which needs one more library than Debian's.
        paths = [found[1], *[TERMINAL_LIBRARY] * (found[1] == "/bin/sh")]
        return "".join(map(trusted_file, paths))

    return SYSTEM_FILE.sub(trusted, manifest)


@cache
def trusted_file(path):
    digest = hashlib.sha256(Path(path).read_bytes()).hexdigest()
    return f'[[sgx.trusted_files]]\nuri = "file:{path}"\nsha256 = "{digest}"\n'


def is_left_out(case):
    """Whether it needs a debugger, or names an address beyond loopback."""
    code = inspect.getsource(getattr(case, case.id().rpartition(".")[2]))
    addresses = map(ipaddress.ip_address, re.findall(r"'(\d+\.\d+\.\d+\.\d+)'", code))
    return "run_gdb" in code or not all(address.is_loopback for address in addresses)


def run(case):
    result, output, started = (
        unittest.TestResult(),
        io.TextIOWrapper(io.BytesIO()),
        time.monotonic(),
    )
    with redirect_stdout(output), redirect_stderr(output):
        unittest.TestSuite([case]).run(result)
    seconds = time.monotonic() - started
    if faults := [text for _, text in result.errors + result.failures]:
        output.flush()
        printed = output.buffer.getvalue()[-3000:].decode(errors="replace")
        return ["fail", f"{printed}\n{faults[0][-2000:]}", seconds]
    if result.skipped or result.expectedFailures or result.unexpectedSuccesses:
        return ["skip", "".join(reason for _, reason in result.skipped), seconds]
    return ["pass", "", seconds]


if __name__ == "__main__":
    json.dump(handler(json.load(sys.stdin)), sys.stdout)
