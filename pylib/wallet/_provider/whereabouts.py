"""Finds the key file of an app's folder under WALLET_HOME, also after that folder has moved."""

import os
from contextlib import suppress
from pathlib import Path

from wallet._client.app import APP_FILE, App
from wallet._errors import WalletError
from wallet._formats import crypto
from wallet._provider.keys import app_of, holding
from wallet._system import files
from wallet._system.home import home
from wallet._system.progress import note

_WHAT = "note of an app's folder"


def usual(path: Path, suffix: str) -> Path:
    """The file under WALLET_HOME that goes with the app at `path`."""
    return home("apps") / f"{crypto.digest(os.fsencode(path)).hex()[:32]}{suffix}"


def key_file(path: Path) -> Path:
    """That of the app at `path`. If its folder was elsewhere before, the file follows it."""
    own = usual(path, ".key")
    if not own.exists() and (app := _app_in(path)):
        for found in matching(app):
            # A copy, or a stranger's folder with this app's public file, must not get the keys.
            with suppress(WalletError):
                before = Path(os.fsdecode(files.read(found.with_suffix(".path"), _WHAT)))
                if not before.exists():
                    with holding(found):
                        found.rename(own)
                    note(f"the app's folder has moved from {before}, and its key file follows")
                    break
    return own


def remember(path: Path, keys: Path) -> None:
    """Notes where the app of the key file `keys` is, if that is the usual one."""
    place = usual(path, ".path")
    if keys == usual(path, ".key") and not place.exists():
        files.write(place, os.fsencode(path), _WHAT)


def matching(app: bytes) -> list[Path]:
    """The key files under WALLET_HOME of the app with this id."""
    return [file for file in sorted(home("apps").glob("*.key")) if app_of(file) == app]


def _app_in(folder: Path) -> bytes | None:
    try:
        return App.load(folder / APP_FILE)._policy.app
    except WalletError:
        return None
