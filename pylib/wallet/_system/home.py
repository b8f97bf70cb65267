"""Where Wallet keeps its state and caches."""

import os
from os.path import expanduser
from pathlib import Path

from wallet._errors import WalletError

# Of the node or cluster that a command means if it is given no name.
DEFAULT_NAME = "default"


def location(*parts: str) -> Path:
    """The path `parts` under WALLET_HOME, by default ~/.wallet."""
    return Path(expanduser(os.environ.get("WALLET_HOME") or "~/.wallet"), *parts).absolute()


def home(*parts: str) -> Path:
    """The folder `parts` under WALLET_HOME, created if need be."""
    root, folder = location(), location(*parts)
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        message = f"cannot make the folder {folder}: {error.strerror}; WALLET_HOME moves it"
        raise WalletError(message) from error
    return folder
