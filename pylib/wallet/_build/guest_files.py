"""The part of the `wallet` package that ships in the guest."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from wallet._build.cache import content_key
from wallet._build.firmware import PACKAGE

# What the agent needs, and a program that deploys a built app and calls it through `wallet.guest`.
PARTS = (
    "__init__.py",
    "_agent",
    "_artifacts",
    "_attestation",
    "_client",
    "_errors.py",
    "_formats",
    "_network.py",
    "_provider",
    "_sealed_store/__init__.py",
    "_sealed_store/wire.py",
    "_system",
    "guest",
)


def key() -> str:
    """Changes whenever one of the `PARTS` does."""
    return content_key(*(item for part in PARTS for item in (part, PACKAGE / part)))


def copy(parts: Iterable[str], target: Path) -> None:
    """Copy these files and folders of the package to the same places under `target`."""
    for part in parts:
        (target / part).parent.mkdir(parents=True, exist_ok=True)
        if (PACKAGE / part).is_dir():
            shutil.copytree(
                PACKAGE / part, target / part, ignore=shutil.ignore_patterns("__pycache__")
            )
        else:
            shutil.copyfile(PACKAGE / part, target / part)
