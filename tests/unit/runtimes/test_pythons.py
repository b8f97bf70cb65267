"""What a function counts on in any Python. tests/slow/test_pythons.py runs more on each."""

import os

import pytest
from testkit.functions.host_harness import serve
from testkit.functions.snapshots import built

SOURCE = """
import concurrent.futures, datetime, importlib, logging, mimetypes, os, random, ssl, subprocess
import multiprocessing, sys, threading, warnings, zoneinfo

warnings.simplefilter("always")
os.register_at_fork(after_in_child=lambda: None)
threading.Thread(target=threading.Event().wait, daemon=True).start()
CONTEXT = None if sys.version_info >= (3, 14) else multiprocessing.get_context("forkserver")
TLS = ssl.create_default_context()
NATIVE = "bz2 ctypes curses decimal hashlib lzma pyexpat readline sqlite3 uuid zlib".split()


def draw(_):
    return random.random()


def hello():
    sent = ssl.MemoryBIO()
    try:
        TLS.wrap_bio(ssl.MemoryBIO(), sent, server_hostname="example.org").do_handshake()
    except ssl.SSLWantReadError:
        return sent.read()[11:43]


def overflows():
    nested = []
    for _ in range(200_000):
        nested = [nested]
    try:
        repr(nested)
    except RecursionError:
        return True


def handler(event):
    age = logging.makeLogRecord({}).relativeCreated
    for name in NATIVE:
        importlib.import_module(name)
    with concurrent.futures.ProcessPoolExecutor(1, CONTEXT) as pool:
        (drawn,) = pool.map(draw, [0])
    version = "import sys, ssl; print(*sys.version_info[:2], sep='.', end='')"
    programs = (sys.executable, "python3", "/usr/bin/python3")
    return {
        "versions": [subprocess.check_output([p, "-c", version], text=True) for p in programs],
        "summer": str(datetime.datetime(2026, 7, 1, tzinfo=zoneinfo.ZoneInfo("Europe/Paris"))),
        "has roots": len(TLS.get_ca_certs()) > 100,
        "type": mimetypes.guess_type("a.odt")[0],
        "overflows": overflows(),
        "is young": 0 <= age < 600_000,
        "draws": [random.random(), drawn, ssl.RAND_bytes(8), hello()],
    }
"""
RUNTIMES = os.environ.get("WALLET_TEST_PYTHON", "python3.12 python3.13 python3.14").split()


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_python_has_its_libraries_certificates_zones_and_children(tmp_path, runtime):
    settings = f'runtime = "{runtime}"\nnetwork = ["example.org:443"]\npreload = ["logging"]'
    (first, second), log = serve(built(tmp_path, SOURCE, settings), None, None)
    assert log == ""
    assert len({*first.pop("draws"), *second.pop("draws")}) == 8
    assert first == second
    assert first == {
        "versions": [runtime.removeprefix("python")] * 3,
        "summer": "2026-07-01 00:00:00+02:00",
        "has roots": True,
        "type": "application/vnd.oasis.opendocument.text",
        "overflows": True,
        "is young": True,
    }
