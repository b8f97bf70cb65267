"""A provider's key file: the app's private keys, its callers, and its latest roster."""

import itertools
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from wallet._attestation.platform import Platform
from wallet._client.app import App, Epochs
from wallet._client.caller import Caller, certify
from wallet._errors import VerificationError, WalletError
from wallet._formats import crypto
from wallet._formats.messages import ID
from wallet._formats.records import Record, Refused
from wallet._formats.released import KEYS_1
from wallet._provider import roster
from wallet._provider.passphrase import LOCKED, Lock, unlock
from wallet._provider.roster import MAX_REVOKED, Lineup, Roster
from wallet._system import files
from wallet._system.locks import locked
from wallet._system.progress import note

# The name of the provider's own credential.
OWN_CALLER = "provider"
MAX_EPOCHS = 256
_MAX_SIZE = 64 << 20
_KEYS = Record(
    "keys/2",
    signer=48,
    app_key=48,
    storage_key=32,
    version=int,
    changed=int,
    roster=bytes,
    platform=bytes,
    epochs={"storage": [int], "state": [int]},
    withheld=[int],
    withdrawn=bool,
    callers=[{"id": ID, "name": str, "functions": [str]}],
    revoked=[ID],
)
_WHAT = "key file"


@dataclass(frozen=True)
class Standing:
    """All that a switch changes."""

    app_key: crypto.PrivateKey
    lineup: Lineup = field(default_factory=Lineup)
    epochs: Epochs = field(default_factory=Epochs)
    # The widest whose monitors may have been given the app key.
    platform: Platform | None = None
    # Epochs of undone rotations, or another copy's. They may hold data, not for this app key.
    withheld: tuple[int, ...] = ()
    # Whether the app has been withdrawn from a node since it was last deployed.
    withdrawn: bool = False

    def rotated(self, epoch: int) -> "Standing":
        """With a new app key, which no release has yet, and new keys for what is stored."""
        if max(len(self.epochs.storage), len(self.epochs.state)) + len(self.withheld) >= MAX_EPOCHS:
            raise WalletError(
                f"the app's keys have {MAX_EPOCHS} epochs: `wallet storage reencrypt` closes some"
            )
        rings = self.epochs.storage, self.epochs.state
        epochs = Epochs(
            *(tuple(sorted({epoch, *self.withheld, *old}, reverse=True)) for old in rings)
        )
        return Standing(crypto.generate_key(), replace(self.lineup, releases=()), epochs)


@dataclass(frozen=True)
class Certified:
    """A credential that was given out. Its key is not kept."""

    name: str
    id: str
    functions: list[str] | None
    revoked: bool


class Keys:
    """The key file's contents. Each change is on disk before a message that rests on it exists."""

    def __init__(self, path: Path, passphrase: str | None = None, data: bytes = b"") -> None:
        """From `data` if there is any, which is then only said to be of `path`."""
        self._path = path
        self.lock: Lock | None = None
        self.revoked: set[bytes] = set()
        self._callers: list[Certified] = []
        # The highest version that has been used, and the last to change the lineup or the epochs.
        self._version = self._changed = 0
        self._committed = Lineup(), Epochs()
        # Whether another copy has rotated the key, so that this one lacks it.
        self.is_stale = False
        self._roster = b""
        # Whether the file had format 1 when it was read.
        self.is_first = False
        if not data and not path.exists():
            self.lock = Lock(passphrase) if passphrase else None
            self.signer, self.standing = crypto.generate_key(), Standing(crypto.generate_key())
            # It names stored objects, so nothing replaces it.
            self.storage_key = os.urandom(32)
            self.save()
            return
        if not data and path.stat().st_mode & 0o077:
            raise WalletError(f"others can use the {_WHAT} {path}: run `chmod 600` on it")
        record, self.lock = unlock(data or read(path), path, passphrase)
        self._load(record, f"{_WHAT} {path}")

    @property
    def app(self) -> bytes:
        return crypto.digest(crypto.public_bytes(self.signer))

    @property
    def app_key(self) -> crypto.PrivateKey:
        return self.standing.app_key

    @property
    def epochs(self) -> tuple[int, ...]:
        return self.standing.epochs.storage

    @property
    def state_epochs(self) -> tuple[int, ...]:
        return self.standing.epochs.state

    @property
    def log_key(self) -> crypto.PrivateKey:
        """Opens the app's records. No node gets its private half."""
        return crypto.key_from_seed(self.derive(b"log key"))

    def derive(self, label: bytes) -> bytes:
        """A secret that only the signer gives, so that any backup of this file has it."""
        return crypto.Schedule(crypto.private_bytes(self.signer), b"").derive(label)

    def storage_keys(self, epochs: Sequence[int] = ()) -> bytes:
        """What a function with storage gets: the key of names, then each open epoch's key."""
        return self.storage_key + self._ring(
            epochs or self.epochs, b"storage key", self.storage_key
        )

    def state_keys(self) -> bytes:
        """The root of sealed state in each open epoch."""
        return self._ring(self.state_epochs, b"state key", self.derive(b"state key"))

    def _ring(self, epochs: Sequence[int], label: bytes, first: bytes) -> bytes:
        numbers = (epoch.to_bytes(8) for epoch in epochs)
        return b"".join(n + (self.derive(label + n) if any(n) else first) for n in numbers)

    def reserve(self) -> int:
        """A version above every one so far, for one roster."""
        # With the clock as a floor, a key file from a backup still makes a newer one.
        self._version = max(self._version + 1, int(time.time()))
        self.save()
        return self._version

    def commit(self, standing: Standing, version: int) -> bytes:
        """Makes `standing` the app's, and gives its signed roster."""
        if (standing.lineup, standing.epochs) != self._committed:
            self._changed = version
        self.is_stale = False
        self.standing, self._committed = standing, (standing.lineup, standing.epochs)
        self._roster = self._sign(standing.lineup, version)
        self.save()
        return self._roster

    def withdrawal(self) -> bytes:
        """A roster that clears one monitor, and leaves the app's standing as it is."""
        return self._sign(Lineup(), self.reserve())

    def learn(self, apps: Sequence[App], rosters: Sequence[bytes]) -> None:
        """Catches up with what other copies of this file have signed, and saves that."""
        before = self.standing, len(self.revoked), self._roster
        for app in sorted(apps, key=lambda app: app._issued):
            self._version = max(self._version, app._issued)
            if app._issued > self._changed:
                self._learn_epochs(app)
        for signed in rosters:
            with suppress(VerificationError):
                self._learn_roster(Roster.verify(signed, crypto.public_bytes(self.signer)), signed)
        self._committed = self.standing.lineup, self.standing.epochs
        if before != (self.standing, len(self.revoked), self._roster):
            self.save()

    def _learn_epochs(self, app: App) -> None:
        standing = self.standing
        if app._policy.app_key == crypto.public_bytes(self.app_key):
            self.standing = replace(standing, epochs=app._epochs)
            return
        self.is_stale = True
        known = {*standing.epochs.storage, *standing.epochs.state}
        later = {*app._epochs.storage, *app._epochs.state, *standing.withheld} - known
        self.standing = replace(standing, withheld=tuple(sorted(later)))

    def _learn_roster(self, found: Roster, signed: bytes) -> None:
        self.revoked.update(found.revoked)
        self._version = max(self._version, found.version)
        if found.version <= self._changed or found.is_withdrawal:
            return
        try:
            lineup, changed = found.open(self.app_key)
        except VerificationError:
            self.is_stale = True
            return
        # A higher version alone may only be a revocation by a copy that knew less than this one.
        if changed > self._changed:
            self.standing = replace(self.standing, lineup=lineup)
            self._roster, self._changed = signed, changed

    def own_caller(self) -> Caller:
        """The provider's credential. Revoking it brings the next."""
        seeds = (self.derive(b"caller %d" % number) for number in itertools.count())
        callers = (certify(self.signer, OWN_CALLER, seed=seed) for seed in seeds)
        return next(each for each in callers if bytes.fromhex(each.id) not in self.revoked)

    def callers(self) -> list[Certified]:
        own = Certified(OWN_CALLER, self.own_caller().id, None, revoked=False)
        return [
            own,
            *(replace(c, revoked=bytes.fromhex(c.id) in self.revoked) for c in self._callers),
        ]

    def add_caller(self, name: str, functions: Sequence[str]) -> Caller:
        """The credential is on record only once this has been saved."""
        if any(each.name == name and not each.revoked for each in self.callers()):
            raise WalletError(
                f"the app has a caller {name} already: revoke it, or take another name"
            )
        caller = certify(self.signer, name, functions)
        self._callers.append(Certified(name, caller.id, caller.functions, revoked=False))
        return caller

    def revoke(self, ids: Sequence[bytes]) -> None:
        if len(self.revoked.union(ids)) > MAX_REVOKED:
            raise WalletError(f"an app can revoke {MAX_REVOKED} credentials in all")
        self.revoked.update(ids)
        self.save()

    def save(self) -> None:
        self.write(self._path, self.lock)

    def write(self, path: Path, lock: Lock | None) -> None:
        record = _KEYS.encode(
            signer=crypto.private_bytes(self.signer),
            app_key=crypto.private_bytes(self.app_key),
            storage_key=self.storage_key,
            version=self._version,
            changed=self._changed,
            roster=self._roster,
            platform=self.standing.platform.record if self.standing.platform else b"",
            epochs=self.standing.epochs.encode(),
            withheld=list(self.standing.withheld),
            withdrawn=self.standing.withdrawn,
            callers=[
                {"id": bytes.fromhex(each.id), "name": each.name, "functions": each.functions or []}
                for each in self._callers
            ],
            revoked=sorted(self.revoked),
        )
        files.write(path, lock.seal(self.app, record) if lock else record, _WHAT, mode=0o600)
        # A power cut must not take back the file's name, nor that of a folder made for it.
        for folder in path.absolute().parents[:3]:
            _sync(folder)

    def _load(self, data: bytes, what: str) -> None:
        is_first = KEYS_1.describes(data)
        keys = (KEYS_1 if is_first else _KEYS).decode(data, what)
        try:
            self.signer = crypto.private_key(keys["signer"])
            self.standing = Standing(crypto.private_key(keys["app_key"]))
        except ValueError:
            raise Refused(what, "it does not hold P-384 keys") from None
        self.storage_key, self._version = keys["storage_key"], keys["version"]
        if is_first:
            self._changed, self.is_first = self._version, True
            return
        lineup, self._roster = Lineup(), keys["roster"]
        if self._roster:
            latest = Roster.verify(self._roster, crypto.public_bytes(self.signer))
            lineup, _ = latest.open(self.app_key)
        platform = Platform.decode(keys["platform"], what) if keys["platform"] else None
        self.standing = Standing(
            self.app_key,
            lineup,
            Epochs.decode(keys["epochs"]),
            platform,
            tuple(keys["withheld"]),
            keys["withdrawn"],
        )
        self._changed, self._committed = keys["changed"], (lineup, self.standing.epochs)
        self.revoked = set(keys["revoked"])
        self._callers = [
            Certified(each["name"], each["id"].hex(), each["functions"] or None, revoked=False)
            for each in keys["callers"]
        ]

    def _sign(self, lineup: Lineup, version: int) -> bytes:
        signer = crypto.public_bytes(self.signer)
        keys = self.app_key, self.storage_keys(), self.state_keys()
        return crypto.sign(
            self.signer,
            roster.encode(signer, (version, self._changed), lineup, self.revoked, *keys),
        )


def _sync(folder: Path) -> None:
    try:
        with ExitStack() as stack, suppress(PermissionError):  # then it is not one that was made
            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            os.fsync(descriptor)
    except OSError as error:
        raise WalletError(f"cannot sync the folder {folder}: {error.strerror}") from error


def read(path: Path) -> bytes:
    if not (data := files.read(path, _WHAT, _MAX_SIZE)):
        raise Refused(f"{_WHAT} {path}", "it is empty")
    return data


def app_of(path: Path) -> bytes | None:
    """The id of the app whose key file is `path`, if it is one. No passphrase is needed."""
    try:
        data = read(path)
        return (
            LOCKED.decode(data, _WHAT)["app"]
            if LOCKED.describes(data)
            else Keys(path, data=data).app
        )
    except WalletError:
        return None


@contextmanager
def holding(path: Path) -> Iterator[None]:
    """No other process uses the key file `path` during the block."""
    with ExitStack() as stack:
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # The file may lie in a function's folder, and builds leave this suffix out.
            waiting = partial(
                note, f"waiting for another command, or a watch, that is using {path}"
            )
            stack.enter_context(locked(path.with_name(f"{path.name}.wallet-lock"), waiting))
        except OSError as error:
            raise WalletError(f"cannot lock the {_WHAT} {path}: {error.strerror}") from error
        yield


@contextmanager
def open_keys(path: Path, passphrase: str | None = None) -> Iterator[Keys]:
    """The keys in `path`, made if need be."""
    with holding(path):
        yield Keys(path, passphrase)
