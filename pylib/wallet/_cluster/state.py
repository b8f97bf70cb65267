"""What this machine records about the clusters that it runs, each in WALLET_HOME/clusters/NAME.

As with a node, a cluster is up for exactly as long as its process holds the lock on `alive`.
"""

import fcntl
import json
import os
import re
import select
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO

from wallet._errors import Unavailable, WalletError
from wallet._node.state import AlreadyUp, name_option
from wallet._system.home import home
from wallet._system.locks import locked

_VERSION = 1


@dataclass(frozen=True)
class RunningCluster:
    """`test_root` is set only if its nodes are emulated, and all booted from this WALLET_HOME."""

    name: str
    pid: int
    url: str
    test_root: str | None
    ready: bool = False

    def save(self) -> None:
        new = folder(self.name) / "cluster.new"
        new.write_text(json.dumps({"version": _VERSION, **asdict(self)}, indent=2))
        new.replace(new.with_suffix(".json"))

    def stop(self) -> None:
        """Have it drain and stop its nodes, and wait for that."""
        with suppress(ProcessLookupError), open(os.pidfd_open(self.pid)) as process:
            # Asked after opening it, so that this is still the process that was recorded.
            if (now := find(self.name)) and now.pid == self.pid:
                signal.pidfd_send_signal(process.fileno(), signal.SIGTERM)
                select.select([process], [], [])


def folder(name: str) -> Path:
    # Its nodes are named NAME-N, in at most 64 characters.
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,47}", name):
        raise WalletError(f"{name!r} cannot name a cluster: use up to 48 letters, digits, . _ -")
    return home("clusters") / name


def claim(name: str) -> IO[str]:
    """Take a name that is not up, for as long as the file stays open."""
    folder(name).mkdir(mode=0o700, exist_ok=True)
    with _alive(name) as (alive, held):
        if held:
            stop = f"wallet cluster down{name_option(name)}"
            raise AlreadyUp(f"a cluster named {name} is already up: `{stop}` stops it")
        (folder(name) / "cluster.json").unlink(missing_ok=True)
        return open(os.dup(alive.fileno()), "w")


def find(name: str) -> RunningCluster | None:
    """The cluster of that name, if it is up or starting."""
    path = folder(name) / "cluster.json"
    if not path.exists():
        return None
    with _alive(name) as (_, held):
        if not held or not path.exists():
            return None
        try:
            record = json.loads(path.read_bytes())
            if record.pop("version") != _VERSION:
                raise ValueError("another version of Wallet wrote it")
            return RunningCluster(**record)
        except (ValueError, TypeError, KeyError) as error:
            raise WalletError(f"cannot read {path}: {error}") from error


def require(name: str) -> RunningCluster:
    if cluster := find(name):
        return cluster
    start = f"wallet cluster up{name_option(name)}"
    raise Unavailable(f"no cluster named {name} is up: `{start}` starts one")


def running() -> list[RunningCluster]:
    names = sorted(path.parent.name for path in home("clusters").glob("*/cluster.json"))
    return [cluster for name in names if (cluster := find(name))]


@contextmanager
def _alive(name: str) -> Iterator[tuple[IO[str], bool]]:
    """The file, and whether another holds it. The outer lock keeps a mere look from counting."""
    with locked(folder(name) / "claim"), (folder(name) / "alive").open("w") as alive:
        try:
            fcntl.flock(alive, fcntl.LOCK_EX | fcntl.LOCK_NB)
            held = False
        except BlockingIOError:
            held = True
        yield alive, held
