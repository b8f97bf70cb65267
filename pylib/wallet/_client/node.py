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
        """The monitor's acknowledgement of a provision or withdrawal."""

    def add_zygote(self, image: Path, measurement: bytes, /) -> None:
        """Makes a zygote's image available for cold starts."""

    def add_function(self, bundle: bytes, /) -> None:
        """Makes a bundle available, in place of any earlier one of its app and name."""

    def open_channel(self, message: bytes, /) -> bytes:
        """The monitor's answer to a hello, probe or close."""

    def invoke(self, request: bytes, /) -> bytes:
        """The sealed reply."""


def connect(node: Node | str, cleanup: ExitStack) -> Node:
    """`node`, or the node at that URL, whose connections then close with `cleanup`."""
    if not isinstance(node, str):
        return node
    from wallet._client.remote import RemoteNode  # Only this path needs an HTTP library.

    return cleanup.enter_context(RemoteNode(node))
