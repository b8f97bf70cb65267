"""Times a deployed function's requests from a chosen start, on the host or in the guest."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from wallet._client.client import Client


class Starts(Protocol):
    """A node whose next start can be chosen, and whose last one can be told."""

    @property
    def last_start(self) -> str | None: ...

    def evict(self, what: Literal["functions", "zygotes"]) -> None: ...


class Run(NamedTuple):
    """One request. `seconds` runs from before it is sealed until its reply has been verified."""

    start: str | None
    seconds: float
    value: Any
    receipt: bytes
    # What only the guest can count.
    counts: dict[str, int]


def timed(
    client: Client, node: Starts, name: str, events: Sequence[Any], start: str | None
) -> Iterator[Run]:
    """A run for each event but the first, which warms the node up if `start` needs that."""
    if start in ("lukewarm", "warm"):
        client.invoke(name, events[0])
    for event in events[1:]:
        if start in ("cold", "lukewarm"):
            node.evict("zygotes" if start == "cold" else "functions")
        client.connect()
        began = time.perf_counter()
        result = client.invoke(name, event)
        seconds = time.perf_counter() - began
        assert result.receipt is not None
        yield Run(node.last_start, seconds, result.value, bytes(result.receipt), {})
