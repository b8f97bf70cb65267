"""What an operator chooses about a node before it boots."""

from dataclasses import dataclass, field
from ipaddress import IPv4Address
from pathlib import Path
from typing import Literal

from wallet._network import Network
from wallet._node.qemu import PROGRAM

MEMORY_RANGE = range(2 << 30, (256 << 30) + 1, 2 << 20)


@dataclass(frozen=True)
class Settings:
    """How to boot a node. Port 0 is any free one; `paused` waits for gdb at the reset vector.

    If `public`, `host` and `port` serve everything but the operator's routes, which then get a
    free port on loopback.
    """

    cpus: int = 2
    memory: int = 4 << 30
    host: str = "127.0.0.1"
    port: int = 0
    public: bool = False
    firmware: Path | None = None
    gdb: int | None = None
    paused: bool = False
    network: Network = field(default_factory=Network)
    storage: str | None = None  # a folder or a bucket's URL; by default WALLET_HOME/storage
    registry: str | None = None  # a folder or a URL
    tenants: bool = False  # whether it takes this machine's tenants
    platform: Literal["emulator", "snp"] = "emulator"
    qemu: str = PROGRAM

    def __post_init__(self) -> None:
        if self.memory not in MEMORY_RANGE:
            raise ValueError("a node takes 2G to 256G of memory, in multiples of 2M")
        if not IPv4Address(self.host).is_loopback and not self.public:
            raise ValueError(
                f"{self.host} is not loopback. With --public, other machines can call apps there, "
                "and deploy with a tenant's token"
            )
        if self.paused and self.gdb is None:
            raise ValueError("only gdb can start a paused node: give it a port")
        if self.gdb is not None and self.platform == "snp":
            raise ValueError("gdb cannot see into a VM on SEV-SNP hardware")
