"""What an operator chooses about a cluster."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from wallet import _node

# A replica's requests at once: more than one tenant's default quota, and fewer than a node runs,
# which leaves room for its channels.
RUNNING = 24
# In Ray's queue, for all replicas.
WAITING = 128

Boot = Callable[[_node.Settings, str], AbstractContextManager[_node.RunningNode]]


@dataclass(frozen=True)
class ClusterPlan:
    """`settings` are each node's, but their port is the gateway's. `address` is an existing Ray's.

    A node that gives no sign of life for `patience` seconds fails a health check. One that was
    added under load goes once it has not been needed for `linger` seconds.
    """

    name: str
    settings: _node.Settings
    nodes: int
    max_nodes: int
    address: str | None = None
    grace: int = 30
    patience: int = 60
    linger: int = 600
    boot: Boot = _node.booted

    def __post_init__(self) -> None:
        if self.max_nodes < self.nodes:
            raise ValueError("--max-nodes is below --nodes")
        if self.address is None and self.settings.host == "0.0.0.0":
            raise ValueError("--listen needs an address at which callers can reach the nodes too")
        if self.address is not None and ("://" in self.address or self.address in ("", "local")):
            raise ValueError("--address takes the HOST:PORT of a Ray that this machine has joined")
