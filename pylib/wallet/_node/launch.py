"""Boots nodes, and sees that none outlives its owner by accident."""

import hashlib
import ipaddress
import itertools
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from wallet._build import guest_image
from wallet._build.firmware import locate
from wallet._errors import Unavailable, WalletError
from wallet._network import Network
from wallet._node import logs, qemu, shelf, state
from wallet._node.state import RunningNode
from wallet._progress import note, step
from wallet._storage import location

MEMORY_RANGE = range(2 << 30, (16 << 30) + 1, 2 << 20)
_BOOT_SECONDS = 600
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Settings:
    """How to boot a node. Port 0 is any free one; `paused` waits for gdb at the reset vector."""

    cpus: int = 2
    memory: int = 4 << 30
    host: str = "127.0.0.1"
    port: int = 0
    firmware: Path | None = None
    gdb: int | None = None
    paused: bool = False
    network: Network = field(default_factory=Network)
    storage: str | None = None  # a folder or a bucket's URL; by default WALLET_HOME/storage

    def __post_init__(self) -> None:
        if self.memory not in MEMORY_RANGE:
            raise ValueError("a node takes 2G to 16G of memory, in multiples of 2M")
        if not ipaddress.IPv4Address(self.host).is_loopback:
            raise ValueError(f"a node listens on loopback only, and {self.host} is not")
        if self.paused and self.gdb is None:
            raise ValueError("only gdb can start a paused node: give it a port")


def up(name: str, settings: Settings) -> RunningNode:
    """Boot a node that stays up until it is stopped."""
    with _boot(name, settings, outlive=True) as node:
        return node


@contextmanager
def booted(settings: Settings | None = None) -> Iterator[RunningNode]:
    """A node of the caller's own, which ends with the block, or with the thread if that dies."""
    with ExitStack() as stack:
        for number in itertools.count(1):
            with suppress(state.AlreadyUp):
                node = stack.enter_context(_boot(f"run-{number}", settings or Settings()))
                break
        yield node


@contextmanager
def session(name: str = state.DEFAULT, settings: Settings | None = None) -> Iterator[RunningNode]:
    """The node `name` if it is up, and otherwise one with `settings` for the block."""
    node = state.find(name)
    if node is None:
        with booted(settings) as node:
            yield node
        return
    option = state.name_option(name)
    restart = f"`wallet down{option}` and `wallet up{option}` boot the current one"
    if not node.is_current():
        raise WalletError(f"node {name} runs firmware that is not the current build: {restart}")
    if node.guest_key != guest_image.source_key():
        note(f"node {name} runs an older guest: {restart}")
    note(f"using node {name} ({state.EMULATED})")
    yield node


@contextmanager
def _boot(name: str, settings: Settings, outlive: bool = False) -> Iterator[RunningNode]:
    """Ends QEMU with the block, unless it is to `outlive` us and the boot succeeded."""
    with ExitStack() as cleanup:
        with state.claim(name) as alive:
            node, process = _start(name, settings, alive.fileno(), outlive)
            cleanup.callback(process.wait)
            cleanup.callback(process.kill)
            node.save()
        cleanup.callback(node.stop)
        if not settings.paused:
            with step("booting a node on emulated SEV-SNP"):
                _wait_until_ready(node, process)
        if outlive:
            cleanup.pop_all()
        yield node


def _start(
    name: str, settings: Settings, alive: int, outlive: bool
) -> tuple[RunningNode, subprocess.Popen[bytes]]:
    # Imported here, so that a client of a node does not load what only a boot needs.
    from wallet._emulator import machine_arguments, test_chain

    folder = state.folder(name)
    storage = location.prepare(settings.storage)
    igvm = (settings.firmware or locate().igvm).absolute()
    firmware_key = state.firmware_key(igvm)
    guest = guest_image.build()
    port = _free_port(settings.host, settings.port)
    token = secrets.token_hex(32)
    digest = hashlib.sha256(token.encode()).hexdigest()

    command = [
        qemu.PROGRAM,
        *machine_arguments(
            locate().emulator, igvm, cpus=settings.cpus, memory=settings.memory, folder=folder
        ),
        *qemu.guest_arguments(
            guest, folder, settings.host, port, digest, settings.network, storage, settings.cpus
        ),
    ]
    if settings.gdb is not None:
        command += ["-gdb", f"tcp:127.0.0.1:{_free_port('127.0.0.1', settings.gdb)}"]
    if settings.paused:
        command.append("-S")
    if not outlive:
        # The kernel does this, so it holds even if we are killed with no chance to clean up.
        command = ["setpriv", "--pdeathsig", "KILL", *command]

    for stale in [folder / "token", *folder.glob("*.log")]:
        stale.unlink(missing_ok=True)
    (folder / "token").touch(mode=0o600)
    (folder / "token").write_text(token)
    shelf.create(folder)
    shutil.copyfile(test_chain().root, folder / "test-root.pem")
    if not shutil.which(qemu.PROGRAM):
        raise WalletError(f"{qemu.PROGRAM} is not installed: run `make` in Wallet's folder")
    with (folder / "qemu.log").open("w") as log:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[alive],
            start_new_session=outlive,
        )
    node = RunningNode(
        name=name,
        pid=process.pid,
        url=f"http://{settings.host}:{port}",
        cpus=settings.cpus,
        memory=settings.memory,
        gdb=settings.gdb,
        firmware=str(igvm) if settings.firmware else None,
        firmware_key=firmware_key,
        guest_key=guest_image.source_key(),
        network=str(settings.network),
        storage=storage,
    )
    return node, process


def _free_port(host: str, port: int) -> int:
    try:
        with socket.create_server((host, port)) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise WalletError(f"cannot listen on {host}:{port}: {error.strerror}") from error


def _wait_until_ready(node: RunningNode, process: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + _BOOT_SECONDS
    # The log is watched, not the port: QEMU accepts connections long before the guest can.
    while not logs.agent_is_serving(node):
        if process.poll() is not None:
            raise _failure(node, f"QEMU ended with status {process.returncode}")
        if time.monotonic() > deadline:
            raise _failure(node, f"its agent had not started after {_BOOT_SECONDS} s")
        time.sleep(_POLL_SECONDS)
    try:
        with node.remote() as remote:
            remote.status()
    except WalletError as error:
        raise _failure(node, str(error)) from error


def _failure(node: RunningNode, cause: str) -> WalletError:
    return Unavailable(f"the node did not boot: {cause}\n{logs.last_lines(node)}")
