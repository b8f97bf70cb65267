"""Where a node's operator lets functions connect. An app's policy narrows that further.

This protects the operator from the functions. The monitor protects the apps, by their policies.
"""

import re
import socket
from contextlib import ExitStack
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network
from typing import Self

# How a function spells the machine that runs the node, for the ports that the operator names.
HOST_NAME = "host.wallet.internal"
# Addresses on QEMU's user network. The first stands for the host's loopback.
HOST_ADDRESS = IPv4Address("10.0.2.2")
STORAGE_SERVICE = ("10.0.2.100", 1)
KERNEL_ARGUMENT = "wallet_network"
MAX_ENTRIES = 32

_NEVER = tuple(
    IPv4Network(network)
    for network in (
        "0.0.0.0/8",  # Linux takes 0.0.0.0 for loopback
        "10.0.2.0/24",  # the guest, and through QEMU the host's loopback and the storage service
        "100.100.100.200/32",  # Alibaba Cloud's metadata
        "127.0.0.0/8",
        "168.63.129.16/32",  # Azure's platform endpoint, which looks public
        "169.254.0.0/16",  # link-local, and most clouds' metadata
        "192.0.0.0/24",  # protocol assignments, and Oracle Cloud's metadata
        "224.0.0.0/3",  # multicast, reserved and broadcast
    )
)


@dataclass(frozen=True)
class Network:
    """Public addresses if `public`, those in `subnets`, and `host_ports` on the host's loopback."""

    public: bool = False
    subnets: tuple[IPv4Network, ...] = ()
    host_ports: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if len(self.subnets) + len(self.host_ports) > MAX_ENTRIES:
            raise ValueError(f"a node takes at most {MAX_ENTRIES} subnets and host ports")
        if not all(0 < port < 1 << 16 for port in self.host_ports):
            raise ValueError("a host port is from 1 to 65535")

    def __bool__(self) -> bool:
        return self.leaves_host or bool(self.host_ports)

    @property
    def leaves_host(self) -> bool:
        """Whether any other machine can be reached, and so whether names are looked up."""
        return self.public or bool(self.subnets)

    def permits(self, address: IPv4Address) -> bool:
        """Whether a function may connect to `address`. `HOST_NAME` is the only way to the host."""
        if any(address in network for network in _NEVER):
            return False
        return (self.public and address.is_global) or any(address in net for net in self.subnets)

    def __str__(self) -> str:
        """One word, such as "public,10.1.0.0/16,9000", for a kernel argument or a record."""
        return ",".join(["public"] * self.public + [*map(str, (*self.subnets, *self.host_ports))])

    @classmethod
    def parse(cls, text: str) -> Self:
        """The reverse of `str`."""
        words = re.findall("[^,]+", text)
        return cls(
            "public" in words,
            tuple(IPv4Network(word) for word in words if "/" in word),
            tuple(int(word) for word in words if word.isdigit()),
        )


def free_ports(count: int) -> tuple[int, ...]:
    """Ports of this machine's loopback that nothing listens on now."""
    with ExitStack() as probes:
        servers = (socket.create_server(("127.0.0.1", 0)) for _ in range(count))
        return tuple(probes.enter_context(server).getsockname()[1] for server in servers)
