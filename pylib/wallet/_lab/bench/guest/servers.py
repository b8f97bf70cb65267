"""Starts the process and fork baselines, and calls them."""

import json
import os
import signal
import socket
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from wallet._lab.bench import baseline
from wallet._lab.bench.guest.lab import Lab, timed
from wallet._network import STORAGE_SERVICE

_MOUNTS = {"devtmpfs": "dev", "proc": "proc", "sysfs": "sys", "tmpfs": "tmp"}


class Server:
    """A running baseline."""

    def __init__(self, process: int, connection: socket.socket, key: bytes) -> None:
        self._process, self._descriptor = process, connection.fileno()
        self._session, self._sealed = baseline.Session(key), 0

    def seal(self, event: Any = None) -> bytes:
        self._sealed += 1
        return self._session.seal(baseline.REQUEST, self._sealed, event)

    def exchange(self, request: bytes) -> tuple[int, bytes]:
        baseline.send(self._descriptor, request)
        return baseline.receive(self._descriptor)

    def open(self, reply: tuple[int, bytes]) -> Any:
        return self._session.open(baseline.REPLY, *reply)

    def invoke(self, event: Any = None) -> tuple[float, Any]:
        """The seconds that one request takes, and its result."""
        seconds, reply = timed(self.exchange, self.seal(event))
        return seconds, self.open(reply)

    def pin(self, cpus: Iterable[int]) -> None:
        os.sched_setaffinity(self._process, cpus)


def root(lab: Lab, function: str) -> Path:
    """The function's root file system, with what a Linux program expects mounted in it."""
    folder = lab.disk / "roots" / function
    if not os.path.ismount(folder / "tmp"):
        for kind, place in _MOUNTS.items():
            subprocess.run(["mount", "-t", kind, kind, folder / place], check=True)
    return folder


@contextmanager
def server(lab: Lab, function: str, mode: str) -> Iterator[Server]:
    """A new process that runs the function `mode` of `baseline.py`."""
    key, plan = os.urandom(32), lab.plan[function]
    storage = {"address": STORAGE_SERVICE, "app": plan.get("app_id"), "key": plan.get("key")}
    environment = {baseline.KEY_VARIABLE: key.hex(), "BASELINE_STORAGE": json.dumps(storage)}
    python = ["/usr/local/bin/python3", "-Xutf8", "-c", f"import baseline; baseline.{mode}()"]
    near, far = socket.socketpair()
    with near:
        with far:
            process = subprocess.Popen(
                ["chroot", str(root(lab, function)), *plan.get("command", python)],
                stdin=far.fileno(),
                stdout=far.fileno() if mode == "gramine" else None,
                env={"PATH": os.environ["PATH"], "HOME": "/tmp", **environment},
                process_group=0,
            )
        try:
            yield Server(process.pid, near, key)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
