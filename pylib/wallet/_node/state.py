"""What this machine records about its nodes, each in WALLET_HOME/nodes/NAME.

A node is up for exactly as long as its QEMU holds the lock on the file `alive`, so a record left
by a crash, or a process id that has been reused, never passes for a node.
"""

import fcntl
import json
import os
import re
import select
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Self

from wallet._build.cache import content_key
from wallet._build.firmware import locate
from wallet._client.evidence import EMULATED
from wallet._client.remote import RemoteNode, is_late
from wallet._errors import Unavailable, WalletError
from wallet._node import shelf
from wallet._system import files
from wallet._system.home import DEFAULT_NAME, home
from wallet._system.locks import locked
from wallet._system.progress import note

DEFAULT = DEFAULT_NAME
HARDWARE = "AMD SEV-SNP hardware, on which Wallet has not been tested"
_VERSION = 1
_ANSWER_SECONDS = 10
_DRAIN_POLL_SECONDS = 0.2
_STOP_SECONDS = 60


class AlreadyUp(WalletError):
    """A node of that name is running."""


@dataclass(frozen=True)
class RunningNode:
    """A node that this machine booted. `firmware` is an IGVM file, and the keys are digests."""

    name: str
    pid: int
    url: str
    cpus: int
    memory: int
    gdb: int | None
    firmware: str | None  # None for the current build, whichever checkout asks
    firmware_key: str
    guest_key: str
    network: str = ""  # as `Network.parse` reads it
    storage: str = ""  # its location
    public_url: str | None = None  # `url` is always on loopback
    registry: str | None = None
    tenants: bool = False
    emulated: bool = True
    qemu: str | None = None
    direct_vmsa: bool = False
    emulator_commands: tuple[str, ...] = ()

    @property
    def about(self) -> str:
        """Its platform, in words."""
        return EMULATED if self.emulated else HARDWARE

    @property
    def folder(self) -> Path:
        return folder(self.name)

    @property
    def test_root(self) -> Path | None:
        """The certificate, in PEM, that the emulator's reports chain to. Hardware has none."""
        return self.folder / "test-root.pem" if self.emulated else None

    def remote(self) -> RemoteNode:
        """A client with the operator's rights."""
        return shelf.LocalNode(self.url, self.folder)

    def run(
        self, command: Sequence[str], copy: Path | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        """Run `command` in the guest, in a copy of the folder `copy`, and collect its output."""
        out, err = bytearray(), bytearray()
        with self.remote() as remote:
            status = remote.execute(
                command, copy=copy, test_root=self.test_root, stdout=out.extend, stderr=err.extend
            )
        return subprocess.CompletedProcess(command, status, bytes(out), bytes(err))

    def is_current(self) -> bool:
        """Whether it booted what would be booted now."""
        return self.firmware_key == firmware_key(Path(self.firmware or locate().igvm))

    def drain(self, seconds: float) -> None:
        """Have the node refuse new requests, and give the others up to `seconds` to finish."""
        deadline = time.monotonic() + seconds
        with self.remote() as remote:
            while True:
                try:
                    if not (unfinished := remote.drain(_ANSWER_SECONDS)):
                        return
                    trouble = f"{unfinished} requests had not finished after {seconds:g} s"
                except WalletError as error:
                    trouble = f"node {self.name} could not be drained: {error}"
                    # A node that is only slow to answer has the most requests to lose.
                    if not is_late(error):
                        break
                if time.monotonic() >= deadline:
                    break
                time.sleep(_DRAIN_POLL_SECONDS)
        note(trouble)

    def stop(self) -> None:
        """End the VM and wait for that. It has no disk to lose."""
        with suppress(ProcessLookupError), open(os.pidfd_open(self.pid)) as process:
            # Asked after opening it, so that this is still the process that was recorded.
            if find(self.name) == self:
                shelf.remove(self.folder)
                signal.pidfd_send_signal(process.fileno(), signal.SIGKILL)
                if not select.select([process], [], [], _STOP_SECONDS)[0]:
                    raise WalletError(f"QEMU (process {self.pid}) was killed but has not ended")

    def save(self) -> None:
        record = {"version": _VERSION, **asdict(self)}
        files.write(self.folder / "node.json", json.dumps(record, indent=2).encode(), "record")

    @classmethod
    def load(cls, name: str) -> Self:
        """The record of the node's last boot, whether or not it is still up."""
        path = folder(name) / "node.json"
        try:
            record = json.loads(path.read_bytes())
            if record.pop("version") != _VERSION:
                raise ValueError("another version of Wallet wrote it")
            record["emulator_commands"] = tuple(record.get("emulator_commands", ()))
            return cls(**record)
        except FileNotFoundError:
            raise WalletError(f"no node named {name} has been booted here") from None
        except (ValueError, TypeError, KeyError) as error:
            raise WalletError(f"cannot read {path}: {error}") from error


def folder(name: str) -> Path:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
        raise WalletError(f"{name!r} cannot name a node: use up to 64 letters, digits, . _ and -")
    return home("nodes") / name


def firmware_key(igvm: Path) -> str:
    try:
        return content_key(igvm, locate().emulator)
    except OSError as error:
        raise WalletError(f"cannot read the firmware {igvm}: {error.strerror}") from error


def names() -> list[str]:
    """Every node that has been booted, the latest last."""
    records = sorted(home("nodes").glob("*/node.json"), key=lambda path: path.stat().st_mtime)
    return [path.parent.name for path in records]


def find(name: str = DEFAULT) -> RunningNode | None:
    """The node of that name, if it is up."""
    if not folder(name).is_dir():
        return None
    with suppress(AlreadyUp), claim(name):
        return None
    return RunningNode.load(name)


def require(name: str = DEFAULT) -> RunningNode:
    if node := find(name):
        return node
    raise Unavailable(f"no node named {name} is up: `wallet up{name_option(name)}` boots one")


def running() -> list[RunningNode]:
    return [node for name in names() if (node := find(name))]


def forget(node: RunningNode) -> None:
    """Delete the record and logs of a node that is down, unless another has taken its name."""
    with suppress(WalletError), claim(node.name):
        if RunningNode.load(node.name) == node:
            clear(node.name)


def clear(name: str) -> None:
    """Delete the files of a node whose name the caller has claimed."""
    for path in folder(name).iterdir():
        # Others may be waiting for the locks.
        if path.stem not in ("claim", "alive") and not path.is_dir():
            path.unlink()


def name_option(name: str) -> str:
    """What a command needs in order to mean this node."""
    return "" if name == DEFAULT else f" --name {name}"


@contextmanager
def claim(name: str) -> Iterator[IO[str]]:
    """Hold a name that is not up. A child that inherits the file keeps it up until it ends."""
    folder(name).mkdir(mode=0o700, exist_ok=True)
    # Others wait at the outer lock, so they find the name either free or with its record written.
    with locked(folder(name) / "claim"), (folder(name) / "alive").open("w") as alive:
        try:
            fcntl.flock(alive, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AlreadyUp(
                f"a node named {name} is already up: `wallet down{name_option(name)}` stops it"
            ) from None
        yield alive
