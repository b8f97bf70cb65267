"""Runs experiments in a node's guest, and does for them what only the host can."""

import hmac
import secrets
import select
import socket
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from wallet._emulator import Control
from wallet._errors import WalletError
from wallet._lab import visit
from wallet._lab.bench import roots
from wallet._lab.bench.cvm import Cvm
from wallet._lab.bench.link import Link
from wallet._lab.bench.stage import Stage
from wallet._network import Network
from wallet._node import RunningNode, shelf
from wallet._system.home import home
from wallet._system.progress import note, step

_TOKEN_BYTES = 16
_IN_GUEST = ("bench/__init__.py", "bench/baseline.py", "bench/guest", "bench/link.py")


def run(
    node: RunningNode, names: Sequence[str], quick: bool, data: Path | None = None
) -> Iterator[tuple[str, dict[str, Any] | WalletError]]:
    """Each experiment's samples, or why it failed, as it ends."""
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(node))
        # Beside the cache, so that its files can be linked.
        work = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=home("cache", "bench"))))
        with step("preparing the functions and their baselines"):
            Stage(node, work / "disk", stack).prepare(names, quick, data)
            cvm = Cvm(work / "disk/roots/empty", work / "cvm") if "start" in names else None
            place = _shelve(node, work / "disk")
        order = {"experiments": names, "quick": quick, "disk": place}
        with _driver(node, listener, work / "driver") as link:
            link.send(order)
            for name in names:
                with step(f"measuring {name}"):
                    outcome = _serve(link, node, cvm)
                yield name, outcome


def _serve(link: Link, node: RunningNode, cvm: Cvm | None) -> dict[str, Any] | WalletError:
    """Answer one experiment's questions until it ends."""
    while True:
        match link.receive():
            case ["counters"]:
                link.send(Control(node.folder).counters())
            case ["cvm"] if cvm:
                try:
                    link.send(cvm.start())
                except WalletError as error:
                    link.send(str(error))
            case ["note", text]:
                note(text)
            case ["done", samples]:
                return dict(samples)
            case ["failed", why]:
                return WalletError(why)
            case other:
                raise WalletError(f"the guest asked for {other!r:.100}")


def _listen(node: RunningNode) -> socket.socket:
    for port in Network.parse(node.network).host_ports:
        with suppress(OSError):
            return socket.create_server(("127.0.0.1", port))
    raise WalletError(
        f"node {node.name} can reach no free port here: boot it with `wallet up --host-port PORT`"
    )


def _shelve(node: RunningNode, folder: Path) -> tuple[int, int]:
    """Put `folder` on the node's second disk as a file system. Gives its offset and length."""
    length = roots.size(folder)
    with shelf.LocalNode(node.url, node.folder) as remote:
        offset = remote._reserve(length)
    roots.make_ext4(folder, shelf.disk(node.folder), offset, length)
    return offset, length


@contextmanager
def _driver(node: RunningNode, listener: socket.socket, folder: Path) -> Iterator[Link]:
    """The guest's end of the experiments. It stops when the link closes."""
    token, port = secrets.token_hex(_TOKEN_BYTES), listener.getsockname()[1]
    program = visit.pack(folder, "wallet._lab.bench.guest", _IN_GUEST)
    command = ["unshare", "-m", *program, str(port), token]
    threads = ThreadPoolExecutor(1)
    ended = threads.submit(node.run, command, folder)
    threads.shutdown(wait=False)
    try:
        while not select.select([listener], [], [], 0.2)[0]:
            if ended.done():
                raise EOFError
        connection, _ = listener.accept()
        if not hmac.compare_digest(connection.recv(len(token), socket.MSG_WAITALL), token.encode()):
            connection.close()
            raise WalletError(f"something other than the node connected to port {port}")
        with closing(Link(connection)) as link:
            yield link
        if complaints := ended.result().stderr:
            note(f"the guest printed:\n{complaints.decode(errors='replace')}")
    except (EOFError, ConnectionError):
        cause = ended.result().stderr.decode(errors="replace")
        raise WalletError(f"the experiments stopped in the guest:\n{cause}") from None
