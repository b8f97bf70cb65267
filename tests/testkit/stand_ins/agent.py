"""The node agent on this machine's loopback, over the stand-in for the device."""

import hashlib
import socket
import threading
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import httpx
from wallet._agent.deployments import Deployments
from wallet._agent.images import Images
from wallet._agent.routes import Routes
from wallet._node import shelf

TOKEN = "the operator's"


@contextmanager
def serving(server):
    """Runs a socketserver on loopback, and gives its URL."""
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@contextmanager
def running(monitor, folder, registry=None, closed=False):
    """An agent with both of its ports, whose node's folder is `folder`."""
    (folder / "token").write_text(TOKEN)
    shelf.create(folder)
    images = Images(monitor.scheduler, str(folder), str(shelf.disk(folder)), registry)
    deployments = Deployments(monitor, hashlib.sha256(TOKEN.encode()).digest(), closed)
    routes = Routes(monitor, images, deployments)
    with ExitStack() as stack:
        stack.callback(shelf.remove, folder)
        url, public_url = (
            stack.enter_context(serving(routes.listen(("127.0.0.1", 0), public)))
            for public in (False, True)
        )
        http = stack.enter_context(httpx.Client(base_url=url, trust_env=False, verify=False))
        yield SimpleNamespace(url=url, public_url=public_url, http=http, routes=routes)


def raw(url, head, body=b""):
    """The status of the answer to a request of which only `head` and `body` are sent."""
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=30) as connection:
        connection.sendall(head.replace("\n", "\r\n").encode() + b"\r\n\r\n" + body)
        return int(connection.makefile(encoding="latin-1").readline().split()[1])


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(seconds / 3000)
