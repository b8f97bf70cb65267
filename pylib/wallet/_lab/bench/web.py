"""The baseline of `served`: a function behind uvicorn and TLS in a node's guest, and its client."""

import json
import shutil
import ssl
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPSConnection
from pathlib import Path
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
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the authority's certificates are minimal
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as threads:
        folder = shutil.copytree(packages, Path(scratch, "web"))
        shutil.copy(function, folder / "function.py")
        shutil.copy(Path(__file__).with_name("web_server.py"), folder)
        (folder / "server.pem").write_bytes(authority.credentials(_HOST))
        command = ["python3", "web_server.py", api.GUEST_ADDRESS, str(api.SPARE_PORT)]
        ended = threads.submit(node.run, [*command, str(2 * _START_SECONDS)], folder)
        deadline = time.monotonic() + _START_SECONDS
        with closing(HTTPSConnection(_HOST, port, timeout=60, context=trust)) as connection:
            while True:
                try:
                    connection.connect()
                    break
                except OSError as error:
                    if ended.done() or time.monotonic() > deadline:
                        cause = ended.result().stderr.decode(errors="replace") or error
                        raise WalletError(f"uvicorn did not start: {cause}") from error
                    time.sleep(0.5)

            def call(event: Any) -> Any:
                connection.request("POST", "/", json.dumps(event).encode())
                return json.loads(connection.getresponse().read())

            try:
                yield call
            finally:
                connection.request("DELETE", "/")
