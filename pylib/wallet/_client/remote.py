"""A node at a URL. Nothing that it says is trusted here: callers verify what comes back."""

import copy
import io
import json
import math
import os
import re
import tarfile
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal, Self

import httpx

from wallet._client.connections import Connections, NotSent
from wallet._client.response import Lost, Response
from wallet._errors import OutcomeUnknown, Unanswered, Unavailable, Unreachable, WalletError
from wallet._formats import api
from wallet._formats.messages import PLACE, PLACED, RECORDS
from wallet._formats.records import Record, Refused
from wallet._formats.routing import route
from wallet._system.progress import note
from wallet._system.terminal import printable

_ANSWER_SECONDS = 120
# The monitor enforces each request's own deadline. This only ends the wait for a dead node.
_INVOKE_SECONDS = 3600
_PROGRESS_SECONDS = 3
_NODE_NAME = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9._-]{0,63}")
_PIECE = 1 << 20
_MAX_LISTING = 16 << 20
TABLES = Record("certificates", tables=[bytes])


def exported_token() -> str:
    return os.environ.get("WALLET_TOKEN", "").strip()


class RemoteNode:
    """The HTTP client of a node agent. Threads and forked processes may share it.

    `token` is the operator's or a tenant's, by default that in WALLET_TOKEN. It goes only with
    the routes that need one.
    """

    def __init__(self, url: str, token: str | None = None) -> None:
        try:
            base = httpx.URL(url.rstrip("/") + api.PREFIX)
            usable = base.scheme in ("http", "https") and base.host and (base.port or 0) < 1 << 16
            base.host.encode("idna")  # as the socket will
        except (httpx.InvalidURL, UnicodeError):
            usable = False
        if not usable:
            raise WalletError(f"{url!r} is not a node's URL, such as http://127.0.0.1:8000")
        self.url = url
        self._token = token or exported_token()
        self._thread = threading.local()
        self._connections = Connections(base)
        # A gateway's nodes, which are reached through it under these prefixes.
        self._prefix = ""
        self._members: dict[str, RemoteNode] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connections.close()

    def attest_monitor(self, nonce: bytes) -> bytes:
        return self._ask("POST", f"{self._prefix}/attest", nonce)

    def certificates(self) -> list[bytes]:
        with self._exchange("GET", "/certificates", b"", _ANSWER_SECONDS, Unavailable) as response:
            if response.header("Content-Type") != api.TABLES:
                table = response.read(api.MAX_MESSAGE)
                return [table] if table else []
            return list(TABLES.decode(response.read(_MAX_LISTING), "certificates")["tables"])

    def load_policy(self, message: bytes) -> bytes:
        return self._ask("POST", "/policy", message, token=True)

    def open_channel(self, message: bytes) -> bytes:
        return self._ask("POST", f"{self._prefix}/channel", message)

    def add_zygote(self, image: str | os.PathLike[str], measurement: bytes) -> None:
        """Send the image, unless the node or its registry has it."""
        path = f"/zygotes/{measurement.hex()}"
        if self._ask("GET", path, token=True) == b"true":
            return
        try:
            with open(image, "rb") as file:
                self._send_zygote(path, file)
        except OSError as error:
            raise WalletError(f"cannot send the zygote image {image}: {error.strerror}") from error

    def add_function(self, bundle: bytes) -> None:
        body, name = io.BytesIO(_within_limit(bundle, "bundle", api.MAX_BUNDLE)), route(bundle).name
        self._ask("POST", "/functions", body, token=True, what=name)

    def holdings(self, app: bytes) -> bytes:
        return self._ask("GET", f"/apps/{app.hex()}", token=True, limit=_MAX_LISTING)

    def unstage(self, app: bytes) -> None:
        self._ask("POST", f"/apps/{app.hex()}/unstage", token=True)

    def add_app_file(self, app: bytes, data: bytes) -> None:
        self._ask("PUT", f"/apps/{app.hex()}/file", data, token=True)

    def app_file(self, app: bytes) -> bytes:
        return self._ask("GET", f"/apps/{app.hex()}/file", limit=api.MAX_APP_FILE)

    def place(self, app: bytes, policy: bytes, name: str) -> "RemoteNode | None":
        answer = self._ask("POST", "/place", PLACE.encode(app=app, policy=policy, name=name))
        keys = PLACED.decode(answer, "the node's answer")
        if not (keys["whole"] and keys["node"]):
            return self if keys["whole"] else None
        if keys["node"] not in self._members:
            if not _NODE_NAME.fullmatch(keys["node"]) or len(self._members) > 16 * api.MAX_NODES:
                raise Refused("the gateway's answer", "it names no node, or too many")
            member = copy.copy(self)
            member._prefix = f"/nodes/{keys['node']}"
            self._members.setdefault(keys["node"], member)
        return self._members[keys["node"]]

    def journal(self, query: bytes) -> bytes:
        return self._ask("POST", "/journal", query, token=True)

    def records(self, app: bytes, first: int) -> list[bytes]:
        path = f"/apps/{app.hex()}/records/{first}"
        page = self._ask("GET", path, token=True, limit=_MAX_LISTING)
        return list(RECORDS.decode(page, "records")["records"])

    def invoke(self, request: bytes) -> bytes:
        """The sealed reply. The request is sent once, whatever happens."""
        self._thread.start = None
        path, body = f"{self._prefix}/invoke", _within_limit(request, "request", api.MAX_SEALED)
        with self._exchange("POST", path, body, _INVOKE_SECONDS, Unanswered) as response:
            start = response.header(api.START_HEADER)
            self._thread.start = start if start in ("cold", "lukewarm", "warm") else None
            return response.read(api.MAX_SEALED)

    @property
    def last_start(self) -> str | None:
        """How the node says this thread's last request started: cold, lukewarm or warm."""
        return getattr(self._thread, "start", None)

    def evict(self, what: Literal["functions", "zygotes"]) -> None:
        """Unload the idle `what`, so that the next start is lukewarm, or cold."""
        self._ask("POST", f"/evict/{what}", token=True)

    def status(self, seconds: float = _ANSWER_SECONDS) -> dict[str, int]:
        """The monitor's counts of pages and processes."""
        return self._operate("GET", "/status", seconds)

    def contents(self, seconds: float = _ANSWER_SECONDS) -> dict[str, Any]:
        """The node's zygotes, functions and tenants, its load, and how requests have started."""
        return self._operate("GET", "/contents", seconds)

    def drain(self, seconds: float = _ANSWER_SECONDS) -> int:
        """Have the node refuse requests from now on, and give the number still under way."""
        return int(self._operate("POST", "/drain", seconds)["unfinished"])

    def set_tenants(self, tenants: Sequence[api.Tenant]) -> None:
        body = json.dumps({"tenants": [tenant._asdict() for tenant in tenants]}).encode()
        self._ask("PUT", "/tenants", body, token=True)

    def check_ready(self, app: str) -> None:
        """Raise Unavailable unless the node says that it can serve the app whose id is `app`."""
        self._ask("GET", f"/apps/{app}/ready")

    def execute(
        self,
        command: Sequence[str],
        *,
        copy: Path | None,
        test_root: Path | None,
        stdout: Callable[[bytes], object],
        stderr: Callable[[bytes], object],
    ) -> int:
        """Run `command` in the guest, in a copy of the folder `copy`, and give its exit status."""
        root = test_root.read_text() if test_root else None
        order = json.dumps({"command": list(command), "test_root": root}).encode()
        with tempfile.TemporaryFile() as body:
            body.write(api.FRAME.pack(0, len(order)) + order)
            if copy:
                _archive(copy, body)
            body.flush()
            with self._exchange("POST", "/exec", body, None, OutcomeUnknown, True) as response:
                for kind, data in _frames(response):
                    if kind == api.EXIT:
                        return data[0]
                    (stdout if kind == api.STDOUT else stderr)(data)
        raise OutcomeUnknown(f"the node at {self.url} stopped before the command did")

    def _send_zygote(self, path: str, image: IO[bytes]) -> None:
        """A node on this machine has a quicker way."""
        self._ask("PUT", path, image, token=True, what="a zygote image")

    def _operate(self, method: str, path: str, seconds: float) -> dict[str, Any]:
        with self._exchange(method, path, b"", seconds, Unavailable, token=True) as response:
            return dict(json.loads(response.read(_MAX_LISTING)))

    def _ask(
        self,
        method: str,
        path: str,
        body: bytes | IO[bytes] = b"",
        token: bool = False,
        limit: int = api.MAX_MESSAGE,
        what: str = "",
    ) -> bytes:
        """One exchange that runs no function, so that it is always safe to repeat."""
        with self._exchange(
            method, path, body, _ANSWER_SECONDS, Unavailable, token, what
        ) as response:
            return response.read(limit)

    @contextmanager
    def _exchange(
        self,
        method: str,
        path: str,
        body: bytes | IO[bytes],
        seconds: float | None,
        lost: type[WalletError],
        token: bool = False,
        what: str = "",
    ) -> Iterator[Response]:
        """A successful response. `lost` is raised if the request may have arrived but none came.

        The user is told of the upload of a large `body` that has a name, `what`.
        """
        bearer = self._token if token else ""
        if not (bearer.isascii() and bearer.isprintable()):
            raise WalletError("WALLET_TOKEN is not a token from `wallet tenant add`")
        pieces: Iterable[bytes]
        if isinstance(body, bytes):
            pieces, size = [body], len(body)
        else:
            size = body.seek(0, io.SEEK_END)
            body.seek(0)
            pieces = _pieces(body, size, what if size >= _PIECE else "")
        try:
            with self._connections.send(method, path, pieces, size, bearer, seconds) as response:
                if response.status != 200:
                    raise self._error(response, lost)
                yield response
        except NotSent as error:
            raise Unreachable(f"cannot reach the node at {self.url}: {error}") from error
        except Lost as error:
            cause = printable(str(error))
            raise lost(f"no answer from the node at {self.url}: {cause}") from error

    def _error(self, response: Response, lost: type[WalletError]) -> WalletError:
        for name, kind, _ in api.ERRORS:
            if response.header(api.ERROR_HEADER) == name:
                return kind(printable(response.read(api.MAX_MESSAGE).decode(errors="replace")))
        return lost(f"{self.url} answered with HTTP {response.status}: is it a Wallet node?")


def is_unanswered(error: WalletError) -> bool:
    """Whether `error` is for want of an answer, and so says nothing of what the node has."""
    return isinstance(error.__cause__, Lost)


def is_late(error: WalletError) -> bool:
    """Whether `error` is for want of an answer in time."""
    return isinstance(error.__cause__, Lost) and error.__cause__.is_late


def _within_limit(message: bytes, what: str, limit: int) -> bytes:
    if len(message) > limit:
        raise WalletError(f"the {what} has {len(message)} bytes; a node takes {limit}")
    return message


def _pieces(body: IO[bytes], size: int, what: str) -> Iterator[bytes]:
    told = -math.inf
    while piece := body.read(_PIECE):
        if what and time.monotonic() - told > _PROGRESS_SECONDS:
            told, sent = time.monotonic(), body.tell() - len(piece)
            note(f"uploading {what}: {sent >> 20} of {size >> 20} MiB")
        yield piece


def _archive(folder: Path, file: IO[bytes]) -> None:
    try:
        with tarfile.open(fileobj=file, mode="w", format=tarfile.GNU_FORMAT) as archive:
            archive.add(folder.resolve(), ".")
    except OSError as error:
        raise WalletError(f"cannot copy {folder}: {error}") from error


def _frames(response: Response) -> Iterator[tuple[int, bytes]]:
    pending = bytearray()
    for piece in response.pieces():
        pending += piece
        while len(pending) >= api.FRAME.size:
            kind, length = api.FRAME.unpack_from(pending)
            end = api.FRAME.size + length
            if len(pending) < end:
                break
            yield kind, bytes(pending[api.FRAME.size : end])
            del pending[:end]
