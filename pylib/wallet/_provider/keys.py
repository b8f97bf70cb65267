"""A provider's private keys, and the version of its latest policy."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from wallet._errors import WalletError
from wallet._formats import crypto
from wallet._formats.chain import Chain
from wallet._formats.policy import AppLimits, Policy, Rule
from wallet._formats.records import Record, Refused
from wallet._system import files
from wallet._system.locks import locked

# `policy` is the digest of the policy with that `version`, or empty after a withdrawal.
_KEYS = Record("keys", signer=48, app_key=48, storage_key=32, version=int, policy=bytes)
_WHAT = "key file"


class Keys:
    """The key file's contents. Each change is on disk before a message that rests on it exists."""

    def __init__(self, path: Path) -> None:
        self._path = path
        if not path.exists():
            self.signer, self.app_key = crypto.generate_key(), crypto.generate_key()
            # Rotation leaves it alone, or stored data could no longer be read.
            self.storage_key = os.urandom(32)
            self._version, self._policy = 0, b""
            self._save()
            return
        if path.stat().st_mode & 0o077:
            raise WalletError(f"others can use the {_WHAT} {path}: run `chmod 600` on it")
        what = f"{_WHAT} {path}"
        keys = _KEYS.decode(files.read(path, _WHAT), what)
        try:
            self.signer = crypto.private_key(keys["signer"])
            self.app_key = crypto.private_key(keys["app_key"])
        except ValueError:
            raise Refused(what, "it does not hold P-384 keys") from None
        self.storage_key = keys["storage_key"]
        self._version, self._policy = keys["version"], keys["policy"]

    @property
    def app(self) -> bytes:
        return crypto.digest(crypto.public_bytes(self.signer))

    @property
    def state_key(self) -> bytes:
        """The root of sealed state. It lasts as long as the app's id, whatever is rotated."""
        return crypto.Schedule(crypto.private_bytes(self.signer), b"").derive(b"state key")

    def is_latest(self, policy: Policy) -> bool:
        """Whether no update, rotation or withdrawal has followed `policy`."""
        return policy.digest == self._policy

    def predates_rotation(self, policy: Policy) -> bool:
        """Whether `policy` shows that the app key was replaced after this file was written."""
        own = crypto.public_bytes(self.app_key)
        return policy.version > self._version and policy.app_key != own

    def rotate(self) -> None:
        """Replaces the app key. The next policy saves the new one."""
        self.app_key = crypto.generate_key()

    def policy(
        self,
        rules: tuple[Rule, ...],
        chains: tuple[Chain, ...],
        limits: AppLimits,
        authority: bytes = b"",
    ) -> Policy:
        """The policy with these contents. An unchanged one keeps its version and its app files."""
        signer, app_key = crypto.public_bytes(self.signer), crypto.public_bytes(self.app_key)
        policy = Policy(signer, self._version or 1, app_key, rules, chains, limits, authority)
        if not self.is_latest(policy):
            policy = replace(policy, version=self._next_version())
            self._version, self._policy = policy.version, policy.digest
            self._save()
        return policy

    def withdraw(self) -> int:
        """A version above that of every policy so far, and below that of the next."""
        self._version, self._policy = self._next_version(), b""
        self._save()
        return self._version

    def _next_version(self) -> int:
        # With the clock as a floor, a key file from a backup still makes a newer policy.
        return max(self._version + 1, int(time.time()))

    def _save(self) -> None:
        record = _KEYS.encode(
            signer=crypto.private_bytes(self.signer),
            app_key=crypto.private_bytes(self.app_key),
            storage_key=self.storage_key,
            version=self._version,
            policy=self._policy,
        )
        files.write(self._path, record, _WHAT, mode=0o600)


@contextmanager
def open_keys(path: Path) -> Iterator[Keys]:
    """The keys in `path`, made if need be. No other process uses them meanwhile."""
    with ExitStack() as stack:
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # The file may lie in a function's folder, and builds leave this suffix out.
            stack.enter_context(locked(path.with_name(f"{path.name}.wallet-lock")))
        except OSError as error:
            raise WalletError(f"cannot lock the {_WHAT} {path}: {error.strerror}") from error
        yield Keys(path)
