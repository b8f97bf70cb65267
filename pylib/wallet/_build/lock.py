"""wallet.lock, which pins each function's runtime, and each zygote's packages by hash.

A zygote that no lock file pins takes the packages that this machine last resolved for it, with
the day's updates from Debian and conda-forge.
"""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Literal

from packaging.utils import parse_wheel_filename

from wallet._build import conda, debian, npm, rootfs, runtimes, wheels
from wallet._build.cache import DAY_SECONDS, content_key, is_older, renew_daily
from wallet._build.debian import Package
from wallet._build.pins import Pins, Recipe
from wallet._build.runtimes import Runtime
from wallet._errors import WalletError
from wallet._system import files
from wallet._system.home import home
from wallet._system.locks import locked
from wallet._system.progress import note
from wallet._system.text import read_text

FILE = "wallet.lock"
_VERSION = 1
_MAX_SIZE = 32 << 20
_SPELLINGS = {
    "name": r"[a-z0-9][a-z0-9+.-]+",
    "version": r"[\w.+~:-]+",
    "path": r"pool(/\w[\w.+~:-]*)+\.deb",
    "file": r"[\w.+!-]+\.whl",
    "sdist": r"[\w.+!@-]+",
    "library": r"[\w./-]{1,99}",
    **conda.SPELLINGS,
    **npm.SPELLINGS,
}
_RESOLVERS = [
    Path(__file__).with_stem(name)
    for name in (
        "conda",
        "debian",
        "lock",
        "nodejs",
        "packages",
        "resolver",
        "rootfs",
        "runtimes",
        "zygote",
    )
]


class Lock:
    """The pins of one build, from `file` where it has them.

    `update` ignores all earlier pins or, if it is "debian", all but wheels and npm packages.
    """

    def __init__(self, file: Path | None, *, write: bool, update: bool | Literal["debian"]) -> None:
        self._file = file
        self._write = write
        self._update = update
        is_read = file and file.exists() and update is not True
        loaded = _load(file) if file and is_read else ({}, None, {})
        self._stored, self._runtimes, self._stored_gramine = loaded
        self._used: dict[str, Pins] = {}
        self._gramine: dict[str, str] = {}

    def pins(self, recipe: Recipe) -> Pins:
        """The packages of the zygote that `recipe` describes."""
        key = recipe.key
        if key not in self._used:
            if self._stored and key not in self._stored:
                note(f"{self._file} does not pin these requirements, so they are resolved anew")
            pins = self._stored.get(key)
            if pins and self._update == "debian":
                pins = _patched(pins, recipe)
            self._used[key] = pins or self._resolve(recipe, key)
        return self._used[key]

    def pin_gramine(self, hashes: dict[str, str]) -> None:
        """Take the Gramine whose files have those `hashes`, unless another is pinned."""
        if self._stored_gramine and not self._update:
            names = sorted({name for name, _ in hashes.items() ^ self._stored_gramine.items()})
            if names:
                raise WalletError(
                    f"the installed Gramine differs in {names[0]} from the one that {self._file} "
                    "pins. Install that one, or take this one with `wallet build --update-debian`"
                )
        self._gramine = hashes

    def save(self, chosen: Mapping[str, Runtime]) -> None:
        """Write the pins that this build used, if it is to, and say which of them are outdated.

        `chosen` has the runtime of each function.
        """
        if not (self._file and self._write):
            return
        is_new = (self._used, self._gramine) != (self._stored, self._stored_gramine)
        if is_new or self._runtimes not in (None, chosen):
            _store(self._file, self._used, chosen, self._gramine)
            note(f"wrote {self._file}")
        kept = {key: pins for key, pins in self._used.items() if pins == self._stored.get(key)}
        if kept and not self._update:
            _note_updates(self._file, kept)

    def _resolve(self, recipe: Recipe, key: str) -> Pins:
        if recipe.has_own_sources:
            return recipe.resolve()
        # Wallet's own code adds packages to those that the key stands for.
        file = home("cache", "pins") / f"{key}-{content_key(*_RESOLVERS)}.json"
        with locked(file.with_suffix(".lock")):
            # A new lock file should not start out with last year's packages.
            stale = self._write and is_older(file.with_suffix(".whole"), DAY_SECONDS)
            if not file.exists() or self._update is True or stale:
                _store(file, {key: recipe.resolve()}, {})
                file.with_suffix(".whole").touch()

            def patch() -> None:
                _store(file, {key: _patched(_load(file)[0][key], recipe)}, {})

            if self._update == "debian":
                patch()
            renew_daily(file, "the zygote", patch)
            return _load(file)[0][key]


def pinned_runtimes(file: Path, function: str, functions: Collection[str]) -> set[Runtime]:
    """The runtimes that the lock `file` has for one of an app's `functions`.

    A function with a new name may be any of those that are gone.
    """
    try:
        zygotes, chosen, _ = _load(file)
    except WalletError:
        return set()  # `Lock` says so, unless it is to write a new one
    if chosen is None:  # the first lock files had one runtime for each language
        return {runtime for key in zygotes if (runtime := _runtime(key))}
    if function in chosen:
        return {chosen[function]}
    return {runtime for name, runtime in chosen.items() if name not in functions}


def _runtime(key: str) -> Runtime | None:
    return runtimes.BY_KEY.get(key.partition("-")[0])


def _current_conda(key: str) -> tuple[conda.Package, ...]:
    return runtime.resolve() if (runtime := _runtime(key)) else ()


def _patched(pins: Pins, recipe: Recipe) -> Pins:
    return replace(pins, debian=recipe.resolve_debian(), conda=_current_conda(recipe.key))


def _note_updates(file: Path, zygotes: dict[str, Pins]) -> None:
    try:
        # Zygotes that were pinned on different days may hold different versions of one package.
        found = {u for p in zygotes.values() for u in debian.updates(rootfs.SUITE, p.debian)}
        newer = {n for k, p in zygotes.items() for n in conda.updates(p.conda, _current_conda(k))}
    except WalletError as error:
        note(f"{file} was not checked for security updates: {str(error).partition('. ')[0]}")
        return
    security = {update.name for update in found if update.is_security}
    others = {update.name for update in found} - security
    for names, kind in ((security, "security updates"), (others, "other fixes")):
        if names:
            note(f"Debian has {kind} for packages that {file} pins: {', '.join(sorted(names))}")
    if newer:
        note(f"conda-forge has updates for packages that {file} pins: {', '.join(sorted(newer))}")
    if found or newer:
        note("`wallet build --update-debian` takes them, and keeps the other packages")


def _store(
    file: Path,
    zygotes: dict[str, Pins],
    chosen: Mapping[str, Runtime],
    gramine: Mapping[str, str] | None = None,
) -> None:
    document = {
        "version": _VERSION,
        "runtimes": {name: chosen[name].key for name in sorted(chosen)},
        **({"gramine": gramine} if gramine else {}),
        "zygotes": {key: asdict(zygotes[key], dict_factory=_said) for key in sorted(zygotes)},
    }
    files.write(file, json.dumps(document, indent=2).encode() + b"\n", "lock file")


def _said(fields: list[tuple[str, object]]) -> dict[str, object]:
    return {key: value for key, value in fields if value is not None and value is not False}


def _load(file: Path) -> tuple[dict[str, Pins], dict[str, Runtime] | None, dict[str, str]]:
    """The pins by their zygote's key, any runtimes by function, and Gramine's hashes by file."""
    try:
        document = json.loads(read_text(file, _MAX_SIZE))
        if document["version"] != _VERSION:
            raise ValueError(f"it has version {document['version']!r}, not {_VERSION}")
        zygotes = {
            key: Pins(
                tuple(Package(**_checked(package)) for package in pins["debian"]),
                tuple(wheels.from_lock(wheel, _checked) for wheel in pins["wheels"]),
                tuple(npm.Package(**_checked(package)) for package in pins.get("npm", [])),
                tuple(conda.Package(**_checked(package)) for package in pins.get("conda", [])),
            )
            for key, pins in document["zygotes"].items()
        }
        gramine = document.get("gramine", {})
        for name, digest in gramine.items():
            _checked({"library": name, "sha256": digest})
        if "runtimes" not in document:
            return zygotes, None, gramine
        chosen = {name: runtimes.BY_KEY[key] for name, key in document["runtimes"].items()}
        return zygotes, chosen, gramine
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = error if isinstance(error, ValueError) else "it is not laid out as a lock file"
        raise WalletError(
            f"cannot use {file}: {cause}. Restore it, or `wallet build --update` writes a new one"
        ) from error


def _checked(entry: dict[str, str]) -> dict[str, str]:
    """The entry, whose values become parts of paths, URLs and uv's input."""
    for key, value in entry.items():
        if not re.fullmatch(_SPELLINGS[key], value, re.ASCII):
            raise ValueError(f"{value[:100]!r} is not a valid {key}")
    if "file" in entry:
        parse_wheel_filename(entry["file"])
    return entry
