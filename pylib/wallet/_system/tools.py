"""Runs the outside programs that the builders need, and says why one failed."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from wallet._errors import WalletError

_LINES_SHOWN = 30


def require(program: str) -> str:
    """`program`, once it is known to be installed."""
    if not shutil.which(program):
        raise _missing(program)
    return program


def _missing(program: str) -> WalletError:
    if os.path.dirname(program):
        return WalletError(f"there is no program at {program}")
    return WalletError(f"{program} is not installed: `wallet doctor` says what to install")


def run(*command: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    """The standard output of `command`, which runs with `env` added to the environment."""
    program = Path(command[0]).name
    try:
        done = subprocess.run(
            command,
            cwd=cwd,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except FileNotFoundError as error:
        raise _missing(str(command[0])) from error
    if done.returncode != 0:
        output = "\n".join((done.stdout + done.stderr).splitlines()[-_LINES_SHOWN:])
        raise WalletError(f"{program} failed with status {done.returncode}:\n{output}")
    return done.stdout
