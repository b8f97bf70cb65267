"""Runs an operator's command in the guest, for `wallet exec`.

The body is one frame of JSON, {"command": [...], "test_root": PEM or null}, then a tar archive,
which becomes the command's working folder.
"""

import json
import os
import selectors
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from wallet._agent.inflow import HttpError
from wallet._agent.server import Exchange
from wallet._formats import api

_NOT_FOUND, _NOT_RUNNABLE, _SIGNALLED = 127, 126, 128  # exit statuses, as in a shell


def execute(exchange: Exchange) -> None:
    _, length = api.FRAME.unpack(exchange.read(api.FRAME.size))
    if length > api.MAX_MESSAGE:
        raise HttpError(413, f"a command takes at most {api.MAX_MESSAGE} bytes")
    order = json.loads(exchange.read(length))
    with tempfile.TemporaryDirectory(prefix="exec-") as scratch:
        folder, test_root = Path(scratch, "work"), Path(scratch, "test-root.pem")
        folder.mkdir()
        environment = dict(os.environ)
        if order["test_root"]:
            test_root.write_text(order["test_root"])
            environment["WALLET_TEST_ROOT"] = str(test_root)
        if exchange.unread:
            _unpack(exchange, folder)
        exchange.stream()
        status = _run(exchange, order["command"], folder, environment)
    _send(exchange, api.EXIT, bytes([status]))


def _unpack(exchange: Exchange, folder: Path) -> None:
    with tempfile.TemporaryFile() as errors:
        tar = subprocess.Popen(
            ["tar", "-xof", "-"], cwd=folder, stdin=subprocess.PIPE, stderr=errors
        )
        assert tar.stdin
        with suppress(BrokenPipeError), tar:
            tar.stdin.writelines(exchange.pieces())
        if tar.wait():
            errors.seek(0)
            raise HttpError(400, f"the copy failed: {errors.read(1000).decode(errors='replace')}")


def _run(exchange: Exchange, command: list[str], folder: Path, environment: dict[str, str]) -> int:
    try:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        _send(exchange, api.STDERR, os.fsencode(f"{command[0]}: {error.strerror}\n"))
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_RUNNABLE
    with process:
        try:
            _relay(exchange, process)
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    return process.returncode if process.returncode >= 0 else _SIGNALLED - process.returncode


def _relay(exchange: Exchange, process: subprocess.Popen[bytes]) -> None:
    """Pass on the output until it has ended and the process has too."""
    assert process.stdout and process.stderr
    with selectors.DefaultSelector() as selector, open(os.pidfd_open(process.pid)) as ended:
        selector.register(process.stdout, selectors.EVENT_READ, api.STDOUT)
        selector.register(process.stderr, selectors.EVENT_READ, api.STDERR)
        selector.register(ended, selectors.EVENT_READ, api.EXIT)
        selector.register(exchange.connection, selectors.EVENT_READ)
        while len(selector.get_map()) > 1:
            for key, _ in selector.select():
                if key.fileobj is exchange.connection:
                    raise ConnectionAbortedError("the operator has gone")
                if key.data != api.EXIT and (data := os.read(key.fd, 64 << 10)):
                    _send(exchange, key.data, data)
                else:
                    selector.unregister(key.fileobj)


def _send(exchange: Exchange, kind: int, data: bytes) -> None:
    exchange.connection.sendall(api.FRAME.pack(kind, len(data)) + data)
