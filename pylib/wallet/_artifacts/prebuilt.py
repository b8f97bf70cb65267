"""A built app as a folder, so that one machine can build it and another deploy it.

It holds the functions in clear, and no key or value of a secret.
"""

import json
import operator
import shlex
import shutil
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from wallet._artifacts.built import BuiltApp, BuiltFunction, Declared, Secrets, Zygote
from wallet._attestation import Tcb
from wallet._errors import VerificationError, WalletError
from wallet._formats.chain import Chain, Step
from wallet._formats.policy import Access, AppLimits
from wallet._system.text import read_text

INDEX = "wallet-build.json"
SOURCE_CODE = (".py", ".js", ".mjs", ".cjs")
_VERSION = 2
_IMAGE, _ARCHIVE = ".zygote", ".function"
_LIMITS = {"entry": bool, "memory": int, "timeout": float, "request": int, "reply": int}
_LIMITS |= {"storage": bool, "object": int, "processes": int, "keep_state": bool}


class Outdated(WalletError):
    """A prebuilt `app` of version 1. It is whole, but its zygotes must not reach a monitor."""

    def __init__(self, folder: Path, app: BuiltApp) -> None:
        command = shlex.join(["wallet", "build", str(folder), "--output", str(folder)])
        super().__init__(
            f"{folder} was built by an earlier Wallet, so its zygotes do not run on this firmware. "
            f"Migrate it with `{command}` (for a guest, do so on the host)"
        )
        self.app = app


def save(app: BuiltApp, folder: Path) -> None:
    """Write `app` into `folder`, in place of any earlier build. Other files there stay."""
    index = {
        "version": _VERSION,
        "functions": {name: _entry(function) for name, function in app.functions.items()},
        "chains": [asdict(chain) for chain in app.chains],
        "access": asdict(app.access),
        "limits": asdict(app.limits),
        "monitors": [monitor.hex() for monitor in app.monitors],
        "min_tcb": asdict(app.minimum_tcb),
        "product": app.product,
        "chips": [chip.hex() for chip in app.chips],
        "waive": app.waive,
        "io": app.io and {"zygote": app.io.measurement.hex()},
        "secrets": [asdict(secret) for secret in app.secrets.declared],
    }
    try:
        if folder.exists() and any(folder.iterdir()) and not (folder / INDEX).exists():
            raise WalletError(f"{folder} is neither empty nor an earlier build")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            for zygote in app.zygotes:
                shutil.copyfile(zygote.image, Path(scratch, zygote.measurement.hex() + _IMAGE))
            for function in app.functions.values():
                Path(scratch, function.measurement.hex() + _ARCHIVE).write_bytes(function.archive)
            Path(scratch, INDEX).write_text(json.dumps(index, indent=2) + "\n")
            # The index goes last, so that it never names a file that is not there.
            new = sorted(Path(scratch).iterdir(), key=lambda file: file.name == INDEX)
            kept = {file.replace(folder / file.name) for file in new}
        for file in set(folder.iterdir()) - kept:
            if file.suffix in (_IMAGE, _ARCHIVE):
                file.unlink()
    except OSError as error:
        raise WalletError(f"cannot write the build to {folder}: {error.strerror}") from error


def load(folder: Path) -> BuiltApp:
    """The app in `folder`. The monitor checks an image's chunks; all else is checked here."""
    for file in sorted(folder.iterdir()):
        # Whoever reads that source would take it for what runs.
        if file.name == "wallet.toml" or file.suffix in SOURCE_CODE:
            raise WalletError(
                f"{folder} holds both a prebuilt app ({INDEX}) and source ({file.name}): "
                "remove one of them"
            )
    try:
        index = json.loads(read_text(folder / INDEX))
        if index["version"] == 1:
            index |= {"chips": [], "waive": [], "access": {}}
            index["secrets"] = index["io"]["secrets"] if index["io"] else []
        elif index["version"] != _VERSION:
            raise ValueError(f"it has version {index['version']!r}, not {_VERSION}")
        functions = {name: _function(folder, name, e) for name, e in index["functions"].items()}
        monitors = tuple(map(bytes.fromhex, index["monitors"]))
        chains = tuple(map(_chain, index["chains"]))
        limits = AppLimits(**{key: operator.index(n) for key, n in index["limits"].items()})
        io = _zygote(folder, index["io"], "the I/O trustlet") if index["io"] else None
        tcb = Tcb(**index["min_tcb"])
        chips, waive = tuple(map(bytes.fromhex, index["chips"])), tuple(map(str, index["waive"]))
        app = BuiltApp(
            functions,
            monitors,
            tcb,
            index["product"],
            chains,
            limits,
            io,
            Secrets(tuple(map(_declared, index["secrets"])), folder.absolute()),
            chips=chips,
            waive=waive,
            access=Access(**index["access"]),
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise WalletError(f"cannot use {folder / INDEX}: {error}. Build it again") from error
    if index["version"] == 1:
        raise Outdated(folder, app)
    return app


def _entry(function: BuiltFunction) -> dict[str, Any]:
    entry = {"zygote": function.zygote.measurement.hex(), "function": function.measurement.hex()}
    limits = {key: kind(getattr(function, key)) for key, kind in _LIMITS.items()}
    lists = {key: getattr(function, key) for key in ("network", "secrets", "readable")}
    return {**entry, **limits, **lists}


def _declared(secret: dict[str, Any]) -> Declared:
    hosts, operations, headers = (
        tuple(map(str, secret[key])) for key in ("hosts", "operations", "headers")
    )
    return Declared(
        str(secret["name"]),
        str(secret["env"]),
        secret["file"] and str(secret["file"]),
        hosts,
        operations,
        headers,
        readable=secret.get("readable") is True,
    )


def _zygote(folder: Path, entry: dict[str, Any], owner: str) -> Zygote:
    measurement = bytes.fromhex(entry["zygote"])
    zygote = Zygote.of(folder.absolute() / (measurement.hex() + _IMAGE))
    if zygote.measurement != measurement:
        raise VerificationError(f"the zygote of {owner} has changed since it was built")
    return zygote


def _chain(entry: dict[str, Any]) -> Chain:
    steps = (
        Step(str(step["function"]), tuple(map(operator.index, step["inputs"])))
        for step in entry["steps"]
    )
    return Chain(str(entry["name"]), tuple(steps), entry["entry"] is True)


def _function(folder: Path, name: str, entry: dict[str, Any]) -> BuiltFunction:
    archive = bytes.fromhex(entry["function"])
    function = BuiltFunction(
        name,
        _zygote(folder, entry, name),
        (folder / (archive.hex() + _ARCHIVE)).read_bytes(),
        network=tuple(map(str, entry["network"])),
        secrets=None if entry["secrets"] is None else tuple(map(str, entry["secrets"])),
        readable=tuple(map(str, entry.get("readable", ()))),
        **{key: entry[key] for key in _LIMITS},
    )
    if any(type(entry[key]) is not kind for key, kind in _LIMITS.items()):
        raise ValueError(f"a limit of {name} has the wrong type")
    if function.measurement != archive:
        raise VerificationError(f"the function {name} has changed since it was built")
    return function
