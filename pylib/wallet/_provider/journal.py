"""Fetches the records that monitors keep of an app's requests, and stores them on this machine."""

import hashlib
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from wallet._errors import VerificationError, WalletError
from wallet._formats import crypto
from wallet._formats.messages import ENTRY, JOURNAL, QUERY, RECORD
from wallet._formats.records import NONCE, Refused, unframe
from wallet._provider.keys import Keys
from wallet._provider.sites import Site

STATUSES = ("ok", "failed", "stopped", "handed on")
_WHAT = "record"
# A request that ends late can have its record stored after those of this many others.
_STRAGGLERS = 1024
_SCHEMA = """
PRAGMA user_version = 1;
CREATE TABLE IF NOT EXISTS journals (monitor PRIMARY KEY, node, count, emulated);
CREATE TABLE IF NOT EXISTS records (
    monitor, number, time, request, position, caller, caller_id, function, release, status,
    duration, error, logs, PRIMARY KEY (monitor, number));
"""


@dataclass(frozen=True)
class Record:
    """One request on one monitor. The times are by the node's clock, which is not trusted."""

    monitor: str
    number: int
    time: datetime
    request: str
    # The first stage that this monitor ran.
    position: int
    caller: str | None
    caller_id: str | None
    function: str
    release: int
    status: str
    milliseconds: int
    # Both are empty unless the release lets its provider read them.
    error: str
    logs: str


@dataclass(frozen=True)
class Gap:
    """Records that a monitor has counted, and that never arrived."""

    monitor: str
    node: str
    first: int
    count: int


class Journal:
    """The records in the database `file`."""

    def __init__(self, file: Path) -> None:
        self._file = file

    def collect(self, site: Site, keys: Keys) -> None:
        """Adds those of the monitor on `site`. One that fails its check counts as missing."""
        nonce = os.urandom(NONCE)
        proof = site.node.journal(QUERY.encode(app=keys.app, nonce=nonce))
        monitor, signed = site.appraiser.open_proof(proof, "journal")
        journal = JOURNAL.decode(signed, "journal")
        if (journal["nonce"], journal["app"]) != (nonce, keys.app):
            raise Refused("journal", "the monitor answered another query")
        chain = _Keys(crypto.unwrap(keys.log_key, keys.app, journal["secret"], "journal"))
        id, count = monitor.id.hex(), journal["count"]
        with self._open() as base:
            (last,) = base.execute(
                "SELECT max(number) FROM records WHERE monitor = ?", [id]
            ).fetchone()
            row = id, site.name, count, monitor.verified.emulated
            base.execute("INSERT OR REPLACE INTO journals VALUES (?, ?, ?, ?)", row)
            first = max(0, (last or 0) - _STRAGGLERS)
            for number, sealed in _fetch(site, keys.app, first, count):
                with suppress(VerificationError):
                    fields = _open(chain.key(number), sealed)
                    marks = ", ".join("?" * (2 + len(fields)))
                    base.execute(
                        f"INSERT OR IGNORE INTO records VALUES ({marks})", (id, number, *fields)
                    )

    def records(self, since: datetime | None = None) -> Iterator[Record]:
        """The oldest first."""
        query = "SELECT * FROM records WHERE time >= ? ORDER BY time, monitor, number"
        with self._open() as base:
            for monitor, number, time, *rest in base.execute(
                query, [since.timestamp() * 1000 if since else 0]
            ):
                yield Record(monitor, number, datetime.fromtimestamp(time / 1000, UTC), *rest)

    def gaps(self) -> list[Gap]:
        found = []
        with self._open() as base:
            for monitor, node, count, _ in base.execute("SELECT * FROM journals").fetchall():
                query = (
                    "SELECT number FROM records WHERE monitor = ? AND number < ? ORDER BY number"
                )
                expected = 0
                for (number,) in (*base.execute(query, [monitor, count]), (count,)):
                    if number > expected:
                        found.append(Gap(monitor, node, expected, number - expected))
                    expected = number + 1
        return found

    @property
    def emulated(self) -> bool:
        """Whether any record is from an emulated node, whose host could have forged it."""
        with self._open() as base:
            return bool(base.execute("SELECT max(emulated) FROM journals").fetchone()[0])

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            self._file.touch(mode=0o600)
            with closing(sqlite3.connect(self._file, timeout=60)) as base, base:
                base.executescript(_SCHEMA)
                yield base
        except (sqlite3.Error, OSError) as error:
            raise WalletError(f"cannot use the records in {self._file}: {error}") from error


class _Keys:
    """The keys of a journal's records, in rising order."""

    def __init__(self, secret: bytes) -> None:
        self._secret, self._number = secret, 0

    def key(self, number: int) -> bytes:
        for _ in range(self._number, number):
            self._secret = hashlib.sha384(b"next" + self._secret).digest()[:32]
        self._number = number
        return hashlib.sha384(b"record" + self._secret).digest()[:32]


def _fetch(site: Site, app: bytes, first: int, count: int) -> Iterator[tuple[int, memoryview]]:
    """The records from `first` to below `count`, in rising order whatever the node does."""
    while first < count:
        before = first
        for record in site.node.records(app, first):
            with suppress(VerificationError):
                head, sealed = unframe(record, _WHAT)
                number = int.from_bytes(RECORD.decode(head, _WHAT)["number"])
                if first <= number < count:
                    first = number + 1
                    yield number, sealed
        if first == before:
            return


def _open(key: bytes, sealed: memoryview) -> tuple[object, ...]:
    record, rest = unframe(crypto.open_stream(key, sealed, _WHAT), _WHAT)
    entry = ENTRY.decode(record, _WHAT)
    caller = entry["caller"].rstrip(b"\0").decode() or None
    error, logs = rest[: entry["error"]], rest[entry["error"] :]
    return (
        # The guest can make the clock say anything, and it must still fit a column and a date.
        min(entry["time"], 1 << 45),
        entry["request"].hex(),
        entry["position"],
        caller,
        caller and entry["caller_id"].hex(),
        entry["name"],
        entry["release"],
        STATUSES[entry["status"]],
        min(entry["duration"], 1 << 45),
        str(error, errors="replace").replace("\0", "\n", 1),
        str(logs, errors="replace"),
    )
