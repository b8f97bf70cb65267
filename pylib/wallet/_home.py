"""Where Wallet keeps its state and caches."""

import os
from pathlib import Path


def home(*parts: str) -> Path:
    """The folder `parts` under WALLET_HOME (by default ~/.wallet), created if need be."""
    root = Path(os.environ.get("WALLET_HOME") or "~/.wallet").expanduser().absolute()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = root.joinpath(*parts)
    folder.mkdir(parents=True, exist_ok=True)
    return folder
