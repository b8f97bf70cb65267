"""Gramine's manifest: what Wallet writes, and what a function's `gramine` table may add."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from wallet._errors import WalletError

# Keys are dotted, as in `sys.stack.size`.
Settings = dict[str, Any]

FOLDER = "usr/lib/gramine"
MOUNTS = "fs.mounts"
_MAX_MOUNTS = 16
_MAX_DEPTH = 4
_LOG_LEVELS = ("none", "error", "warning", "debug", "trace", "all")
# A mount there would hide the function, its runtime or Wallet's devices.
_TAKEN = ("bin", "dev", "etc", "function", "lib", "lib64", "proc", "sbin", "sys", "usr", "var")

# The host of this Gramine is the LibOS in the same trustlet, so what Gramine calls insecure is not.
_DEFAULTS: Settings = {
    "loader.entrypoint.uri": f"file:/{FOLDER}/libsysdb.so",
    "loader.insecure__use_host_env": True,
    "loader.insecure__disable_aslr": True,
    "loader.log_level": "error",
    "loader.uid": 1000,
    "loader.gid": 1000,
    "fs.root.uri": "file:/",
    "fs.start_dir": "/tmp",
    # The monitor checks each chunk of the image.
    "sgx.allowed_files": ["file:/"],
    "sys.brk.max_size": "1G",
    # A child has the same id in every request, and may take a seed from that.
    "sys.disallow_subprocesses": True,
    "sys.stack.size": "8M",
    "sys.experimental__enable_flock": True,
    "sys.insecure__allow_eventfd": True,
}
SHARED_MEMORY = {"path": "/dev/shm", "uri": "dev:/dev/shm"}
TRUSTLET_MOUNTS = (
    SHARED_MEMORY,
    {"path": "/dev/wallet", "uri": "dev:/dev/wallet"},
    # The watch sees /dev/random. Gramine draws its own names and canaries from /dev/urandom.
    {"path": "/dev/random", "uri": "dev:/dev/random"},
    {"path": "/dev/urandom", "uri": "dev:/dev/random"},
)


def _size(least: int, most: int) -> tuple[Callable[[Any], bool], str]:
    """A size of `least` KiB to `most` GiB."""

    def fits(value: Any) -> bool:
        found = isinstance(value, str) and re.fullmatch(r"([1-9][0-9]{0,9})([KMG])", value)
        kib = int(found[1]) << 10 * "KMG".index(found[2]) if found else 0
        return least <= kib <= most << 20 and kib % 4 == 0

    return fits, (
        f'a size from "{least}K" to "{most}G", in whole pages: digits and then K, M or G, in quotes'
    )


def _is_mount(mount: Any) -> bool:
    if not (isinstance(mount, dict) and mount.keys() == {"type", "path"}):
        return False
    path = mount["path"]
    is_plain = isinstance(path, str) and re.fullmatch(r"(/\w[\w.-]{0,63}){1,8}", path, re.ASCII)
    return mount["type"] == "tmpfs" and bool(is_plain) and path.split("/")[1] not in _TAKEN


def _are_mounts(mounts: Any) -> bool:
    if not (isinstance(mounts, list) and len(mounts) <= _MAX_MOUNTS):
        return False
    return all(map(_is_mount, mounts)) and len({each["path"] for each in mounts}) == len(mounts)


_SWITCH = (lambda value: type(value) is bool, "true or false")
# Each with the test of its value, and what passes that.
_ALLOWED: dict[str, tuple[Callable[[Any], bool], str]] = {
    MOUNTS: (
        _are_mounts,
        f'a list of up to {_MAX_MOUNTS} of {{ type = "tmpfs", path = "/scratch" }}, '
        f"whose paths differ, start but do not end with /, and are outside /{', /'.join(_TAKEN)}",
    ),
    "libos.check_invalid_pointers": _SWITCH,
    "loader.log_level": (lambda value: value in _LOG_LEVELS, f"one of {', '.join(_LOG_LEVELS)}"),
    "sys.brk.max_size": _size(256, 64),
    "sys.disallow_subprocesses": _SWITCH,
    "sys.experimental__enable_flock": _SWITCH,
    "sys.fds.limit": (lambda value: type(value) is int and 32 <= value <= 900, "32 to 900"),
    "sys.insecure__allow_eventfd": _SWITCH,
    "sys.stack.size": _size(256, 1),
}
# By the start of a key.
_REASONS = {
    "loader.env": "the manifest is in the zygote, which is public: use the function's `env`",
    "fs.insecure__keys": "the manifest is in the zygote, which is public: use `wallet.state`",
    "sgx": "a trustlet is not an SGX enclave, and the monitor measures all of its files",
    "sys.debug__mock_syscalls": "a mocked call could make two requests draw the same numbers",
}


def check(table: Mapping[str, Any]) -> Settings:
    """The settings in a function's `gramine` table."""
    settings = dict(_flatten(table, ()))
    for key, value in settings.items():
        if key not in _ALLOWED:
            reasons = (reason for start, reason in _REASONS.items() if key.startswith(start))
            reason = next(reasons, f"a function may set only {', '.join(_ALLOWED)}")
            raise WalletError(f"{key!r:.100} cannot be set: {reason}")
        fits, expected = _ALLOWED[key]
        if not fits(value):
            raise WalletError(f"{key} must be {expected}")
    return settings


def _flatten(table: Mapping[str, Any], above: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if (
            isinstance(value, dict)
            and len(above) < _MAX_DEPTH
            and (*above, key) != ("fs", "mounts")
        ):
            yield from _flatten(value, (*above, key))
        else:
            # A quoted key with dots is one key to TOML, and none that Gramine knows.
            yield ".".join(f'"{part}"' if "." in part else part for part in (*above, key)), value


def write(arguments: Sequence[str], mounts: Sequence[Mapping[str, str]], added: Settings) -> bytes:
    """The manifest that runs the command `arguments`."""
    own = {"libos.entrypoint": arguments[0], "loader.argv": list(arguments)}
    settings = _DEFAULTS | added | own | {MOUNTS: [*mounts, *added.get(MOUNTS, ())]}
    return "".join(f"{key} = {_toml(settings[key])}\n" for key in sorted(settings)).encode()


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_toml(value[key])}' for key in sorted(value))} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value)
