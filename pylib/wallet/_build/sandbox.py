"""Runs untrusted build code under bubblewrap, where it sees nothing of this machine."""

import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from wallet._errors import WalletError

WORK = "/build"
_SECONDS = 3600
_LOG_SHOWN = 3000
_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
    *("--uid", "1000", "--gid", "1000", "--hostname", "sandbox"),
    *("--die-with-parent", "--new-session"),
)


def require() -> str:
    """The path of bubblewrap, once it has made a sandbox here."""
    refusal = "building from source needs a sandbox, and"
    if not (program := shutil.which("bwrap")):
        raise WalletError(f"{refusal} bwrap is not installed: install the package bubblewrap")
    command = [program, *_ISOLATION, "--ro-bind", "/", "/", "--proc", "/proc", program, "--version"]
    trial = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if trial.returncode != 0:
        raise WalletError(f"{refusal} bwrap cannot make one here: {trial.stderr.strip()}")
    return program


def run(root: Path, work: Path, command: Sequence[str], env: Mapping[str, str]) -> None:
    """Run `command` in the read-only `root`, with only `env`, and with `work` to write to."""
    for name in ("dev", "proc", "tmp", WORK[1:]):
        (root / name).mkdir(exist_ok=True)
    mounts: list[str | Path] = ["--ro-bind", root, "/", "--bind", work, WORK, "--chdir", WORK]
    mounts += ["--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
    with tempfile.TemporaryFile() as log:
        try:
            # Not --clearenv: bubblewrap's own environment shows in /proc/1.
            status = subprocess.run(
                [require(), *_ISOLATION, *mounts, *command],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                timeout=_SECONDS,
                umask=0o022,
            ).returncode
        except subprocess.TimeoutExpired:
            raise WalletError(f"it took over {_SECONDS // 60} minutes") from None
        if status != 0:
            log.seek(max(0, log.seek(0, 2) - _LOG_SHOWN))
            raise WalletError(f"its output ends with:\n{log.read().decode(errors='replace')}")
