"""The baseline of `served`: a function behind uvicorn and TLS in a node's guest, and its client."""

import json
import shutil
import ssl
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPResponse
from pathlib import Path
from socket import IPPROTO_TCP, TCP_NODELAY, create_connection, socket
from subprocess import CompletedProcess
from typing import Any

from wallet._build import guest_image
from wallet._build.cache import cached, content_key
from wallet._errors import WalletError
from wallet._formats import api
from wallet._lab.bench.backend import Authority
from wallet._node import RunningNode

# uvicorn is quickest with these two. The guest has httptools already.
_PACKAGES = ("uvicorn", "uvloop")
_HOST = "localhost"
_HEAD = b"%b / HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
_START_SECONDS = 300


@contextmanager
def serving(node: RunningNode, function: Path, port: int) -> Iterator[Callable[[Any], Any]]:
    """Gives what calls the handler in the file `function`, on one open connection to `port`."""
    authority = Authority()
    packages = cached(
        "bench-web",
        content_key(guest_image.build().disk.parent.name, *_PACKAGES),
        lambda folder: guest_image.install(_PACKAGES, folder),
    )
    trust = ssl.create_default_context(cadata=authority.pem)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as threads:
        folder = shutil.copytree(packages, Path(scratch, "web"))
        shutil.copy(function, folder / "function.py")
        shutil.copy(Path(__file__).with_name("web_server.py"), folder)
        (folder / "server.pem").write_bytes(authority.credentials(_HOST))
        command = ["python3", "web_server.py", api.GUEST_ADDRESS, str(api.SPARE_PORT)]
        ended = threads.submit(node.run, [*command, str(2 * _START_SECONDS)], folder)
        with _connect(port, trust, ended) as connection:

            def call(event: Any) -> Any:
                body = json.dumps(event).encode()
                connection.sendall(_HEAD % (b"POST", len(body)) + body)
                with HTTPResponse(connection) as response:
                    response.begin()
                    return json.loads(response.read())

            try:
                yield call
            finally:
                connection.sendall(_HEAD % (b"DELETE", 0))


def _connect(port: int, trust: ssl.SSLContext, ended: Future[CompletedProcess[bytes]]) -> socket:
    deadline = time.monotonic() + _START_SECONDS
    while True:
        try:
            connection = create_connection(("127.0.0.1", port), _START_SECONDS)
            connection.setsockopt(IPPROTO_TCP, TCP_NODELAY, 1)
            return trust.wrap_socket(connection, server_hostname=_HOST)
        except OSError as error:
            if ended.done() or time.monotonic() > deadline:
                cause = ended.result().stderr.decode(errors="replace") or error
                raise WalletError(f"uvicorn did not start: {cause}") from error
            time.sleep(0.5)
