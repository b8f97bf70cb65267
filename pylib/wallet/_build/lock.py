"""wallet.lock, which pins each zygote's Debian packages, wheels and npm packages by hash.

A zygote that no lock file pins takes the packages that this machine last resolved for it.
"""

import json
import re
import time
from dataclasses import asdict
from pathlib import Path

from packaging.utils import parse_wheel_filename

from wallet._build import npm
from wallet._build.cache import content_key
from wallet._build.debian import Package
from wallet._build.pins import Pins, Recipe
from wallet._build.wheels import Wheel
from wallet._errors import WalletError
from wallet._system import files
from wallet._system.home import home
from wallet._system.locks import locked
from wallet._system.progress import note
from wallet._system.text import read_text

FILE = "wallet.lock"
_VERSION = 1
_MAX_SIZE = 32 << 20
_FRESH_SECONDS = 24 * 3600
_SPELLINGS = {
    "name": r"[a-z0-9][a-z0-9+.-]+",
    "version": r"[\w.+~:-]+",
    "path": r"pool(/\w[\w.+~:-]*)+\.deb",
    "file": r"[\w.+!-]+\.whl",
    "sha256": r"[0-9a-f]{64}",
    **npm.SPELLINGS,
}
_RESOLVERS = [Path(__file__).with_stem(name) for name in ("lock", "nodejs", "rootfs", "zygote")]


class Lock:
    """The pins of one build, from `file` where it has them. `update` ignores all earlier pins."""

    def __init__(self, file: Path | None, *, write: bool, update: bool) -> None:
        self._file = file
        self._write = write
        self._update = update
        self._stored = _load(file) if file and file.exists() and not update else {}
        self._used: dict[str, Pins] = {}

    def pins(self, recipe: Recipe) -> Pins:
        """The packages of the zygote that `recipe` describes."""
        key = recipe.key
        if key not in self._used:
            if self._stored and key not in self._stored:
                note(f"{self._file} does not pin these requirements, so they are resolved anew")
            self._used[key] = self._stored.get(key) or self._resolve(recipe, key)
        return self._used[key]

    def save(self) -> None:
        """Write the pins that this build used, if it is to and they have changed."""
        if self._file and self._write and self._used != self._stored:
            _store(self._file, self._used)
            note(f"wrote {self._file}")

    def _resolve(self, recipe: Recipe, key: str) -> Pins:
        if recipe.has_own_sources:
            return recipe.resolve()
        # Wallet's own code adds packages to those that the key stands for.
        file = home("cache", "pins") / f"{key}-{content_key(*_RESOLVERS)}.json"
        with locked(file.with_suffix(".lock")):
            # A new lock file should not start out with last year's packages.
            stale = file.exists() and time.time() - file.stat().st_mtime > _FRESH_SECONDS
            if not file.exists() or self._update or (stale and self._write):
                _store(file, {key: recipe.resolve()})
            return _load(file)[key]


def _store(file: Path, zygotes: dict[str, Pins]) -> None:
    document = {"version": _VERSION, "zygotes": {k: asdict(zygotes[k]) for k in sorted(zygotes)}}
    files.write(file, json.dumps(document, indent=2).encode() + b"\n", "lock file")


def _load(file: Path) -> dict[str, Pins]:
    try:
        document = json.loads(read_text(file, _MAX_SIZE))
        if document["version"] != _VERSION:
            raise ValueError(f"it has version {document['version']!r}, not {_VERSION}")
        return {
            key: Pins(
                tuple(Package(**_checked(package)) for package in pins["debian"]),
                tuple(Wheel(**_checked(wheel)) for wheel in pins["wheels"]),
                tuple(npm.Package(**_checked(package)) for package in pins.get("npm", [])),
            )
            for key, pins in document["zygotes"].items()
        }
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = error if isinstance(error, ValueError) else "it is not laid out as a lock file"
        raise WalletError(
            f"cannot use {file}: {cause}. Restore it, or `wallet build --update` writes a new one"
        ) from error


def _checked(entry: dict[str, str]) -> dict[str, str]:
    """The entry, whose values become parts of paths, URLs and pip's input."""
    for key, value in entry.items():
        if not re.fullmatch(_SPELLINGS[key], value, re.ASCII):
            raise ValueError(f"{value[:100]!r} is not a valid {key}")
    if "file" in entry:
        parse_wheel_filename(entry["file"])
    return entry
