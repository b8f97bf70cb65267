"""An app's roster: the releases that serve, and the revocations, keys and secrets of them all."""

import json
import os
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from typing import Any

from wallet._errors import WalletError
from wallet._formats import crypto
from wallet._formats.messages import ID, ROSTER, ROSTER_KEYS
from wallet._formats.policy import Access
from wallet._formats.records import DIGEST, NONCE, split
from wallet._provider import readable
from wallet._provider.io_function import handle
from wallet._provider.provisioning import app_secret

MAX_REVOKED = 4096
MAX_SECRET_BYTES = 128 << 10
# It follows the name of a readable secret, so that a release which reads a secret never gets a
# value that was meant for the handle of the same name.
READABLE = " (readable)"
_WHAT = "roster"


@dataclass(frozen=True)
class Listed:
    """A release that serves, by its policy's digest and version, and the secrets that it uses."""

    digest: bytes
    version: int
    secrets: tuple[str, ...] = ()
    access: Access = field(default_factory=Access)


@dataclass(frozen=True)
class Lineup:
    """The releases, the current one first. Each secret has its value and its uses."""

    releases: tuple[Listed, ...] = ()
    secrets: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        # Each also has a handle, and the keys of its own JSON.
        if len(json.dumps(self.secrets)) + 64 * len(self.secrets) > MAX_SECRET_BYTES:
            raise WalletError(
                f"the secrets of an app's releases take at most {MAX_SECRET_BYTES >> 10} KiB in all"
            )

    def table(self, app_key: crypto.PrivateKey) -> bytes:
        """Of its readable secrets."""
        values = {
            name.removesuffix(READABLE): secret["value"]
            for name, secret in self.secrets.items()
            if name.endswith(READABLE)
        }
        return readable.seal(values, app_key)

    def only(self, releases: Collection[Listed], values: dict[str, Any] | None = None) -> "Lineup":
        """With these releases, and only the secrets that they use. `values` replace old ones."""
        known = self.secrets | (values or {})
        used = sorted({name for release in releases for name in release.secrets})
        if missing := [name for name in used if name not in known]:
            raise WalletError(
                f"no release that serves uses the secret {missing[0]}, so its value is gone: "
                "deploy that release from its source"
            )
        return Lineup(tuple(releases), {name: known[name] for name in used})


@dataclass(frozen=True)
class Roster:
    """One that the app's own signer has signed."""

    version: int
    revoked: tuple[bytes, ...]
    is_withdrawal: bool
    _keys: dict[str, Any] = field(repr=False)

    @classmethod
    def verify(cls, signed: bytes, signer: bytes) -> "Roster":
        keys = ROSTER.decode(crypto.Signed(signed, _WHAT).verify(signer), _WHAT)
        return cls(keys["version"], split(keys["revoked"], ID, _WHAT), not keys["releases"], keys)

    def open(self, app_key: crypto.PrivateKey) -> tuple[Lineup, int]:
        """Its lineup, and the version that last changed that or the epochs.

        Raises VerificationError if the roster is sealed for another app key.
        """
        if self.is_withdrawal:
            return Lineup(), self.version
        plain = crypto.open_stream(_key(app_key, self._keys["nonce"]), self._keys["sealed"], _WHAT)
        keys = ROSTER_KEYS.decode(bytes(plain), _WHAT)
        notes = json.loads(keys["notes"])
        digests = split(self._keys["releases"], DIGEST, _WHAT)
        releases = (
            Listed(digest, noted["version"], tuple(noted["secrets"]), Access(**noted["access"]))
            for digest, noted in zip(digests, notes["releases"], strict=True)
        )
        secrets = {secret.pop("name"): secret for secret in json.loads(keys["secrets"])}
        for secret in secrets.values():
            del secret["handle"]
        for name, value in readable.unseal(self._keys["readable"], app_key).items():
            secrets[name + READABLE] = {"value": value}
        return Lineup(tuple(releases), secrets), notes["changed"]


def encode(
    signer: bytes,
    versions: tuple[int, int],
    lineup: Lineup,
    revoked: Collection[bytes],
    app_key: crypto.PrivateKey,
    storage: bytes,
    state: bytes,
) -> bytes:
    """The record. With no release it is a withdrawal, and holds no key.

    `versions` are its own, and the one that last changed the lineup or the epochs.
    """
    version, changed = versions
    nonce, sealed = os.urandom(NONCE), b""
    if lineup.releases:
        notes = [
            {"version": each.version, "secrets": each.secrets, "access": asdict(each.access)}
            for each in lineup.releases
        ]
        secrets = [
            {"name": name, "handle": handle(app_key, name), **secret}
            for name, secret in lineup.secrets.items()
            if not name.endswith(READABLE)
        ]
        keys = ROSTER_KEYS.encode(
            notes=json.dumps({"changed": changed, "releases": notes}).encode(),
            storage=storage,
            state=state,
            secrets=json.dumps(secrets).encode(),
        )
        sealed = crypto.seal_stream(_key(app_key, nonce), keys)
    return ROSTER.encode(
        signer=signer,
        version=version,
        releases=b"".join(release.digest for release in lineup.releases),
        revoked=b"".join(sorted(revoked)),
        readable=lineup.table(app_key),
        nonce=nonce,
        sealed=sealed,
    )


def _key(app_key: crypto.PrivateKey, nonce: bytes) -> bytes:
    return crypto.Schedule(app_secret(app_key), nonce).derive(b"roster")
