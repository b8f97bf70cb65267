"""The host's part in the experiment `secrets`: an API that wants a key, and an app for it."""

import secrets
import shutil
import time
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from wallet._errors import WalletError
from wallet._lab.bench import backend
from wallet._network import HOST_NAME, Network
from wallet._node import RunningNode

_ANSWER = b"x" * 1024
_SETTINGS = """\
version = 1
tls.roots = ["root.pem"]
secrets.API_KEY = {{ file = "key.txt", hosts = ["{host}"] }}
functions.plain = {{ handler = "fetch.handler", network = ["{host}"] }}
functions.handle = {{ handler = "fetch.handler", secrets = ["API_KEY"] }}
"""


def prepare(node: RunningNode, source: Path, app: Path, cleanup: ExitStack) -> dict[str, str]:
    """Writes the new folder `app`, serves its API until `cleanup` ends, and gives its event."""
    authority, key = backend.Authority(), secrets.token_hex(16)

    class Api(BaseHTTPRequestHandler):
        """Answers after as many milliseconds as the path says."""

        protocol_version, wbufsize = "HTTP/1.1", -1

        def do_GET(self) -> None:
            time.sleep(int(self.path[1:]) / 1000)
            self.send_response(200 if self.headers["Authorization"] == f"Bearer {key}" else 401)
            self.send_header("Content-Length", str(len(_ANSWER)))
            self.end_headers()
            self.wfile.write(_ANSWER)

        def log_message(self, format: str, *args: Any) -> None:
            """Standard error is for Wallet's own progress."""

    for port in Network.parse(node.network).host_ports:
        with suppress(OSError):
            cleanup.enter_context(backend.serving(Api, port, authority.server(HOST_NAME)))
            break
    else:
        raise WalletError(f"the experiment secrets needs a second --host-port on node {node.name}")
    host = f"{HOST_NAME}:{port}"
    app.mkdir()
    shutil.copy(source, app)
    (app / "wallet.toml").write_text(_SETTINGS.format(host=host))
    (app / "root.pem").write_text(authority.pem)
    (app / "key.txt").write_text(key)
    return {"host": host, "key": key}
