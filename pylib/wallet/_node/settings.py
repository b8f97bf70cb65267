"""What an operator chooses about a node before it boots."""

from dataclasses import dataclass, field
from ipaddress import IPv4Address
from pathlib import Path
from typing import Literal

from wallet._network import Network
from wallet._node.qemu import PROGRAM

MAX_CPUS = 64
MEMORY_RANGE = range(2 << 30, (256 << 30) + 1, 2 << 20)
# Those of emulator/core/src/options.rs, but for the one that `direct_vmsa` sets.
EMULATOR_OPTIONS = (
    *("large-pages", "stale-tlb", "stale-cache"),
    *("no-required-memory", "other-model", "shared-fetch", "wrong-cpuid", "no-wake", "no-invlpgb"),
    *("no-split", "no-halt-exit", "slow-timer", "eager-planes", "no-flush", "adjust-unvalidated"),
    *("write-running-vmsa", "lost-registers"),
)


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
    direct_vmsa: bool = False  # whether KVM has KVM_CAP_SNP_DIRECT_VMSA, which has no fixed number
    spare_port: int | None = None  # on loopback, for a baseline that runs in the guest
    emulator_commands: tuple[str, ...] = ()  # lines such as "option stale-tlb"

    @property
    def emulated(self) -> bool:
        return self.platform == "emulator"

    def __post_init__(self) -> None:
        if not 1 <= self.cpus <= MAX_CPUS:
            raise ValueError(f"a node takes 1 to {MAX_CPUS} vCPUs")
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
        if self.emulator_commands and not self.emulated:
            raise ValueError("SEV-SNP hardware takes none of the emulator's options")
        for command in self.emulator_commands:
            if not command.isprintable():
                raise ValueError(f"a command for the emulator is one line of text, not {command!r}")
