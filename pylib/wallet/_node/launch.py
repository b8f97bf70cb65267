"""Boots nodes, and sees that none outlives its owner by accident."""

import hashlib
import itertools
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from wallet._build import guest_image
from wallet._build.firmware import locate
from wallet._errors import Unavailable, WalletError
from wallet._node import backlog, logs, machine, qemu, registry, shelf, state, tenants
from wallet._node.settings import Settings
from wallet._node.state import RunningNode
from wallet._storage import location
from wallet._system.progress import note, step

_BOOT_SECONDS = 600
_POLL_SECONDS = 0.05


def up(name: str, settings: Settings) -> RunningNode:
    """Boot a node that stays up until it is stopped."""
    with _boot(name, settings, outlive=True) as node:
        return node


@contextmanager
def booted(settings: Settings | None = None, name: str | None = None) -> Iterator[RunningNode]:
    """A node of the caller's own, which ends with the block, or with the thread if that dies."""
    if name:
        with _boot(name, settings or Settings()) as node:
            yield node
        return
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
    note(f"using node {name} ({node.about})")
    yield node


@contextmanager
def _boot(name: str, settings: Settings, outlive: bool = False) -> Iterator[RunningNode]:
    """Ends QEMU with the block, unless it is to `outlive` us and the boot succeeded."""
    with ExitStack() as cleanup:
        with state.claim(name) as alive:
            node, igvm, guest = _plan(name, settings)
            try:
                process = _start(node, settings, igvm, guest, alive.fileno(), outlive)
                cleanup.callback(process.wait)
                cleanup.callback(process.kill)
                (node := replace(node, pid=process.pid)).save()
            except BaseException:
                cleanup.close()
                state.clear(name)
                raise
        cleanup.callback(node.stop)
        if not settings.paused:
            with step(f"booting a node on {'emulated ' if node.emulated else ''}SEV-SNP"):
                _wait_until_ready(node, process)
            tenants.tell(node)
        if outlive:
            cleanup.pop_all()
        yield node


def _plan(name: str, settings: Settings) -> tuple[RunningNode, Path, guest_image.GuestImage]:
    """The node to boot, its firmware and its guest. The files of its last boot stay as they are."""
    machine.check(settings)
    igvm = (settings.firmware or locate().igvm).absolute()
    storage = location.prepare(settings.storage)
    source = registry.prepare(settings.registry) if settings.registry else None
    firmware_key = state.firmware_key(igvm)
    guest = guest_image.build()
    url = f"http://{settings.host}:{_free_port(settings.host, settings.port)}"
    node = RunningNode(
        name=name,
        pid=0,
        url=f"http://127.0.0.1:{_free_port('127.0.0.1', 0)}" if settings.public else url,
        cpus=settings.cpus,
        memory=settings.memory,
        gdb=settings.gdb,
        firmware=str(igvm) if settings.firmware else None,
        firmware_key=firmware_key,
        guest_key=guest_image.source_key(),
        network=str(settings.network),
        storage=storage,
        public_url=url if settings.public else None,
        registry=source,
        tenants=settings.tenants,
        emulated=settings.emulated,
        qemu=machine.program(settings.qemu),
        direct_vmsa=settings.direct_vmsa,
        emulator_commands=settings.emulator_commands,
    )
    return node, igvm, guest


def _start(
    node: RunningNode,
    settings: Settings,
    igvm: Path,
    guest: guest_image.GuestImage,
    alive: int,
    outlive: bool,
) -> subprocess.Popen[bytes]:
    folder = node.folder
    for stale in [folder / "token", folder / "test-root.pem", *folder.glob("*.log")]:
        stale.unlink(missing_ok=True)
    token = secrets.token_hex(32)
    (folder / "token").touch(mode=0o600)
    (folder / "token").write_text(token)
    shelf.create(folder)
    if node.test_root:
        # Imported here, so that a client of a node does not load what only a boot needs.
        from wallet._emulator import test_chain

        shutil.copyfile(test_chain().root, node.test_root)
    # Closed from the start, and not only once the agent has been told who the tenants are.
    closed = settings.tenants and tenants.load() is not None
    digest = hashlib.sha256(token.encode()).hexdigest()
    command = [
        *machine.command(settings, igvm, folder),
        *qemu.guest_arguments(guest, node, digest, closed, settings.spare_port),
    ]
    if settings.gdb is not None:
        command += ["-gdb", f"tcp:127.0.0.1:{_free_port('127.0.0.1', settings.gdb)}"]
    if settings.paused:
        command.append("-S")
    with backlog.lengthened(command) as (command, library):
        return machine.start(command, folder, outlive=outlive, inherit=[alive, library])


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
        # QEMU goes on without a word if it cannot write a log.
        try:
            with tempfile.TemporaryFile(dir=node.folder) as probe:
                probe.write(bytes(4096))
        except OSError as error:
            cause = f"its logs cannot be written in {node.folder}: {error.strerror}"
            raise _failure(node, cause) from error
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
