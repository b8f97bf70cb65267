"""A burst of callers, each on a new connection."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from testkit.apps import ECHO, write

CALLERS = 200


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    config = 'version = 1\n[functions.echo]\npath = "echo.py"\n'
    return write(tmp_path_factory.mktemp("load"), {"echo.py": ECHO, "wallet.toml": config})


def test_no_call_fails_under_200_callers(client):
    start = threading.Barrier(CALLERS)

    def call(number):
        start.wait()
        return [client.invoke("echo", [number, turn]).value for turn in range(3)]

    client.connect()  # so that the burst meets a cold start too
    with ThreadPoolExecutor(CALLERS) as threads:
        answers = list(threads.map(call, range(CALLERS)))
    assert answers == [[[number, turn] for turn in range(3)] for number in range(CALLERS)]
