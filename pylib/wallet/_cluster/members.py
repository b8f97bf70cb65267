"""What a gateway knows of a node, and what it needs of Ray."""

from typing import NamedTuple, Protocol

from wallet._errors import WalletError


class Member(NamedTuple):
    """A replica's node. `certificates` has its host's table, if there is one."""

    name: str
    url: str
    certificates: tuple[bytes, ...]


class Attempt(NamedTuple):
    """What came of giving a message to the node at `url`, once."""

    url: str
    answer: bytes | WalletError
    start: str | None = None


class Router(Protocol):
    """Ray's part. A `key` stands for a function, or for one stage of a chain."""

    def send(self, key: str, message: bytes) -> Attempt:
        """Give `message` to one node, by preference one that has run `key`."""

    def members(self) -> list[Member]:
        """The nodes that are up."""

    def prefer(self, key: str, url: str) -> None:
        """Note that the node at `url` has run `key`."""
