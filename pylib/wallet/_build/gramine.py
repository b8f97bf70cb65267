"""Puts Gramine between a zygote's programs and the LibOS (docs/gramine.md)."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from wallet._artifacts.archive import File, Folder, Link, Tree
from wallet._build import gramine_manifest
from wallet._build.cache import content_key
from wallet._build.gramine_install import GLIBC, LIBOS, PAL, Installed
from wallet._build.gramine_manifest import FOLDER, Settings
from wallet._build.runtimes import Runtime
from wallet._build.userland import LIBRARY_INDEX
from wallet._errors import WalletError

_LOADER = f"/{FOLDER}/libpal.so"
_INIT = "etc/wallet/init"
# With ".manifest". By that file the LibOS and the bootstraps know that they are around Gramine.
_APPLICATION = "etc/wallet/gramine"
_GLIBC = "lib/x86_64-linux-gnu"
# By how they end under Gramine's prefix.
_PLACES = {
    "etc/ld.so.cache": f"/{LIBRARY_INDEX}",
    "glibc/gconv": "/usr/lib/x86_64-linux-gnu/gconv",
    "glibc/locale": "/usr/lib/locale",
    "share/zoneinfo": "/usr/share/zoneinfo",
}
_HIDDEN = ("dev", "function", "proc", "sys", "tmp")
# What each start reads. Gramine reads all of a file to map it.
START = (rf"{FOLDER}/.*",)


@dataclass(frozen=True)
class Layer:
    """The Gramine `installed`, with a function's `settings`, on the LibOS in the file `libos`."""

    libos: Path
    installed: Installed
    settings: Settings

    @property
    def key(self) -> str:
        code = (Path(__file__), Path(gramine_manifest.__file__))
        manifest = gramine_manifest.write(["/"], (), self.settings)
        return content_key(*code, repr(self.installed), manifest)

    def put_under(self, root: Tree) -> Tree:
        """The zygote `root`, whose first program now starts on Gramine."""
        init = root[_INIT]
        assert isinstance(init, File) and isinstance(init.content, bytes)
        arguments, _, environment = init.content.decode().partition("\0\0")
        mounts = gramine_manifest.TRUSTLET_MOUNTS
        manifest = gramine_manifest.write(arguments.split("\0"), mounts, self.settings)
        start = "\0".join((*command(_APPLICATION), "", environment))
        own = {_INIT: File(start.encode()), f"{_APPLICATION}.manifest": File(manifest)}
        return with_files(root, self.installed) | own


def check(runtime: Runtime) -> None:
    """Refuse a runtime that cannot run on Gramine."""
    if runtime.language == "provided":
        raise WalletError(
            "a `bootstrap` cannot run on Gramine: it is a child process, to which Gramine gives "
            "the same id in every request, and its runtime may take a seed from that"
        )


def command(application: str) -> list[str]:
    """What `gramine-direct` runs, in a root that is `with_files`, for `application`.manifest."""
    return [_LOADER, _LOADER, "init", f"/{application}"]


def with_files(root: Tree, installed: Installed) -> Tree:
    """`root` with Gramine, whose glibc takes the place of Debian's."""
    root = root | {
        f"{FOLDER}/{Path(name).name}": File(installed.folder / name, executable=True)
        for name in (PAL, LIBOS)
    }
    if installed.glibc:
        if LIBRARY_INDEX not in root:
            raise WalletError(
                "Gramine's glibc finds libraries only by an index, for which the lock file pins no "
                "libc-bin: `wallet build --update-debian` adds it"
            )
        for name in installed.glibc:
            root[f"{_GLIBC}/{name}"] = File(installed.folder / GLIBC / name, executable=True)
        for path, target in _expected(installed.folder / GLIBC):
            _link(root, path, target)
    return root


def _expected(folder: Path) -> Iterator[tuple[str, str]]:
    """The paths that were compiled into the glibc in `folder`, and where Debian has each."""
    code = b"".join((folder / name).read_bytes() for name in ("ld-linux-x86-64.so.2", "libc.so.6"))
    for ending, target in _PLACES.items():
        pattern = rb"(?<=\0)(/[^\0]*/%s)(?=\0)" % re.escape(ending).encode()
        for path in set(re.findall(pattern, code)) - {target.encode()}:
            yield os.fsdecode(path), target


def _link(root: Tree, path: str, target: str) -> None:
    place = PurePosixPath(os.path.normpath(path).lstrip("/"))
    folders = (root.get(str(parent), Folder()) for parent in place.parents)
    if place.parts[0] in _HIDDEN or not all(isinstance(each, Folder) for each in folders):
        raise WalletError(
            f"Gramine's glibc looks for {path}, which a zygote cannot have: "
            "build Gramine with another prefix, such as /usr/local"
        )
    root.setdefault(str(place), Link(target))
