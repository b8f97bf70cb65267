"""A function's own `bootstrap`: whether it can run, and how to build it if there is none yet."""

import re
import shutil
from pathlib import Path

from wallet._errors import WalletError
from wallet._system.progress import step
from wallet._system.tools import run

NAME = "bootstrap"

_ELF, _SCRIPT = b"\x7fELF", b"#!"
_START_SIZE = 64 << 10
_X86_64 = 62
_MACHINES = {3: "32-bit x86", 40: "32-bit ARM", 183: "arm64"}
_FOREIGN = (
    (rb"[\xce\xcf]\xfa\xed\xfe|\xca\xfe\xba\xbe", "a program for macOS"),
    (rb"MZ", "a program for Windows"),
)
_IS_SHELL = re.compile(rb"#!.*[/ ](ba|da|k|z)?sh\b")
# These keep the folder's name and the state of its repository out of the measurement.
_GO = ("go", "build", "-trimpath", "-buildvcs=false", "-tags", "lambda.norpc")
_GO_TARGET = {"GOOS": "linux", "GOARCH": "amd64", "CGO_ENABLED": "0"}
_GO_COMMAND = " ".join([*map("=".join, _GO_TARGET.items()), *_GO, "-o", NAME, "."])
_CARGO_COMMAND = "cargo build --release --target x86_64-unknown-linux-musl"


def has_go_sources(folder: Path) -> bool:
    return any(folder.glob("*.go"))


def is_in(folder: Path) -> bool:
    """Whether `folder` has a `bootstrap`, or the sources of one."""
    return (folder / NAME).is_file() or has_go_sources(folder) or (folder / "Cargo.toml").is_file()


def missing(folder: Path) -> str:
    """What to tell a provider whose `folder` has neither a `bootstrap` nor Go's sources."""
    if (folder / "Cargo.toml").is_file():
        return (
            f"{folder} has no {NAME}. Run `{_CARGO_COMMAND}` there, and copy the program from "
            f"target/x86_64-unknown-linux-musl/release/ to {folder / NAME}"
        )
    return f"{folder} has no file named {NAME}, the program that asks for each event"


def build_go(folder: Path, program: Path) -> None:
    """Without cgo, Go's compiler runs no code of the function's or of its dependencies'."""
    if not shutil.which("go"):
        raise WalletError(
            f"{folder} has no {NAME}, and Go is not installed to build one. Install it, or run "
            f"`{_GO_COMMAND}` in that folder on another machine"
        )
    with step(f"building the {NAME} with Go"):
        # Or a line of go.mod could have it download and run another compiler.
        run(*_GO, "-o", program, ".", cwd=folder, env=_GO_TARGET | {"GOTOOLCHAIN": "local"})
    if not is_program(program):
        raise WalletError(f"{folder} is not Go's package `main`: set `path` to the folder that is")


def is_program(file: Path) -> bool:
    return _start(file, len(_ELF)).startswith((_ELF, _SCRIPT))


def check(file: Path) -> None:
    """Refuse a `bootstrap` that could not run."""
    start = _start(file, _START_SIZE)
    if foreign := _foreign(start):
        advice = f", or delete it and Wallet runs `{_GO_COMMAND}`" * has_go_sources(file.parent)
        raise WalletError(f"{file} is {foreign}. Build it for x86-64 Linux{advice}")
    # A script may carry an archive, which can have any byte.
    if _IS_SHELL.match(start) and b"\r" in start.partition(b"\0")[0]:
        raise WalletError(
            f"{file} has carriage returns (Windows line ends), which a shell takes for part of "
            "each command. Save it with LF line ends"
        )
    if not start.startswith((_ELF, _SCRIPT)):
        raise WalletError(
            f"{file} is neither an x86-64 Linux program nor a script. A script's very first bytes "
            "are a line such as `#!/bin/bash`, in UTF-8 without a byte order mark"
        )


def _foreign(start: bytes) -> str | None:
    """What a file with that `start` is, if it is a program for another system."""
    if start.startswith(_ELF) and (machine := int.from_bytes(start[18:20], "little")) != _X86_64:
        return f"a program for {_MACHINES.get(machine, 'another processor')}"
    return next((kind for magic, kind in _FOREIGN if re.match(magic, start)), None)


def _start(file: Path, size: int) -> bytes:
    try:
        with file.open("rb") as opened:
            return opened.read(size)
    except OSError as error:
        raise WalletError(f"cannot read {file}: {error.strerror}") from error
