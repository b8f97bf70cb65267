"""What a gateway knows of a node, and what it needs of Ray."""

from collections.abc import Collection
from typing import NamedTuple, Protocol

from wallet._client.remote import RemoteNode
from wallet._errors import WalletError


class Member(NamedTuple):
    """A replica's node. `certificates` has its host's table, if there is one."""

    name: str
    url: str
    certificates: tuple[bytes, ...]


class Attempt(NamedTuple):
    """What came of giving a message to a node, once."""

    answer: bytes | WalletError
    start: str | None = None


class Slot(Protocol):
    """Room for one message on the node `name`. It counts in Ray's load until one of these ends."""

    name: str

    def send(self, message: bytes) -> Attempt: ...

    def release(self) -> None: ...


class Router(Protocol):
    """Ray's part."""

    def reserve(self, among: Collection[str] = (), preferred: Collection[str] = ()) -> Slot:
        """Wait for room on one of the nodes `among`, by default any.

        Raises Busy if the queue is full or too slow, and Unavailable if they have all left.
        """

    def addresses(self) -> dict[str, str]:
        """The URL of each node that is up. Unlike `members`, this is quick under load."""

    def members(self) -> list[Member]:
        """The nodes that are up."""


def attempt(node: RemoteNode, message: bytes) -> Attempt:
    try:
        return Attempt(node.invoke(message), node.last_start)
    except WalletError as error:
        return Attempt(error)
