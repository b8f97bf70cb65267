"""What providers and clients need of a node. Nothing that it returns is trusted."""

from contextlib import ExitStack
from pathlib import Path
from typing import Protocol


class Node(Protocol):
    """Carries messages to one monitor, from any number of threads.

    A method raises VerificationError with the monitor's message if the monitor refuses, and
    Unavailable if nothing was done. `invoke` raises OutcomeUnknown if the request may have run.
    """

    def attest_monitor(self, nonce: bytes, /) -> bytes:
        """The monitor's evidence."""

    def certificates(self) -> list[bytes]:
        """What the host has of the chain for its reports: DER, PEM or a GHCB table each."""

    def load_policy(self, message: bytes, /) -> bytes:
        """The monitor's acknowledgement of a provision or a roster."""

    def holdings(self, app: bytes, /) -> bytes:
        """What the node has of an app: its roster and app file, and what serves."""

    def unstage(self, app: bytes, /) -> None:
        """Drops the bundles of the app's releases that do not serve."""

    def add_app_file(self, app: bytes, data: bytes, /) -> None:
        """Keeps an app file, to give out once its release is the app's current one."""

    def app_file(self, app: bytes, /) -> bytes:
        """That of the app's current release."""

    def place(self, app: bytes, policy: bytes, name: str, /) -> "Node | None":
        """A node with every stage of a release's function or chain, or None if there is none.

        It is this node, unless this stands for several.
        """

    def journal(self, query: bytes, /) -> bytes:
        """The monitor's proof of how many records an app has."""

    def records(self, app: bytes, first: int, /) -> list[bytes]:
        """Some of an app's sealed records from the number `first` on: the lowest that it has."""

    def add_zygote(self, image: Path, measurement: bytes, /) -> None:
        """Makes a zygote's image available for cold starts."""

    def add_function(self, bundle: bytes, /) -> None:
        """Makes a bundle available, to each release that lists it."""

    def open_channel(self, message: bytes, /) -> bytes:
        """The monitor's answer to a hello, probe, cancel or close."""

    def invoke(self, request: bytes, /) -> bytes:
        """The sealed reply."""


def connect(node: Node | str, cleanup: ExitStack) -> Node:
    """`node`, or the node at that URL, whose connections then close with `cleanup`."""
    if not isinstance(node, str):
        return node
    from wallet._client.remote import RemoteNode  # Only this path needs an HTTP library.

    return cleanup.enter_context(RemoteNode(node))
