"""What the root file systems of all zygotes share: Debian's files, /etc, and the first program."""

import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from wallet._artifacts.archive import File, Folder, Link, Tree, scan
from wallet._build import conda, debian, gramine, libraries, userland
from wallet._build.cache import cached, content_key
from wallet._build.firmware import CHECKOUT, PACKAGE
from wallet._build.image import write_image
from wallet._errors import WalletError
from wallet._formats import environment
from wallet._system.progress import step

SUITE = "bookworm"
SOURCES = CHECKOUT / "zygotes"
CERTIFICATES = "ca-certificates"
# What a zygote's programs run on: the LibOS's file, or Gramine over that.
LibOs = Path | gramine.Layer

# Native modules count on libstdc++; subprocesses, time zones and sockets on the others.
_PACKAGES = ("libstdc++6", "dash", "coreutils", "tzdata", "netbase", *userland.PACKAGES)
# Only maintainer scripts use these, and none runs.
_INSTALLERS = ("dpkg", "debconf")
_UNREAD = ("bash-completion", "doc", "info", "lintian", "locale", "man", "zoneinfo/right")
_PACKERS = (
    *("_artifacts/archive.py", "_build/conda.py", "_build/image.py", "_build/libraries.py"),
    *("_build/rootfs.py", "_build/userland.py", "_formats/environment.py", "_formats/manifest.py"),
)
_ENVIRONMENT: tuple[str, ...] = ("HOME=/tmp", "PATH=/usr/local/bin:/usr/bin:/bin", "USER=function")
_ENVIRONMENT += tuple(f"{name}={value}" for name, value in environment.COMMON.items())
MOUNT_POINTS: Tree = dict.fromkeys(("dev", "function", "proc", "sys", "tmp"), Folder())
# What Debian's maintainer scripts, or an administrator, would have made.
_SYSTEM: Tree = {
    **MOUNT_POINTS,
    "etc/group": File(b"root:x:0:\nfunction:x:1000:\n"),
    "etc/hosts": File(b"127.0.0.1 localhost\n::1 localhost\n"),
    "etc/localtime": Link("/usr/share/zoneinfo/Etc/UTC"),
    "etc/nsswitch.conf": File(b"hosts: files dns\n"),
    "etc/passwd": File(b"root:x:0:0::/:/bin/sh\nfunction:x:1000:1000::/tmp:/bin/sh\n"),
    "etc/resolv.conf": File(b"nameserver 127.0.0.53\n"),  # the LibOS answers there
    "var/task": Link("/function"),  # where Lambda puts a function
}
# What any first program reads as it starts.
_START = (
    "etc/wallet/.*",
    userland.LIBRARY_INDEX,
    "usr/share/zoneinfo/Etc/UTC",
    r"lib/x86_64-linux-gnu/(ld-linux-x86-64|libc|libgcc_s|libm|libpthread|libz)\.so.*",
)
_LIBRARIES = "usr/lib/x86_64-linux-gnu"
_ALTERNATIVES = ("blas/libblas.so.3", "lapack/liblapack.so.3")


class UnknownPackage(WalletError):
    """Debian has no package of a name that the provider gave."""


def resolve(names: Sequence[str]) -> tuple[debian.Package, ...]:
    """Today's Debian packages for a zygote that has the packages `names`."""
    try:
        packages = debian.resolve(SUITE, [*_PACKAGES, *names])
    except WalletError as error:
        if name := re.search(r"(?:locate package |E: Package ')([^\s']+)", str(error)):
            raise UnknownPackage(f"Debian {SUITE} has no package {name[1]}") from error
        raise
    return tuple(p for p in packages if p.name not in _INSTALLERS or p.name in names)


def unpack(packages: Sequence[debian.Package], root: Path) -> None:
    """Put the packages under `root`, less their manuals. Licences stay: images get passed on."""
    debian.unpack(packages, root)
    share = root / "usr/share"
    (share / "licenses").mkdir(parents=True, exist_ok=True)
    for licence in share.glob("doc/*/copyright"):
        if not licence.is_symlink() and not licence.parent.is_symlink():
            licence.rename(share / "licenses" / licence.parent.name)
    for name in _UNREAD:
        shutil.rmtree(share / name, ignore_errors=True)


def system(unpacked: Path) -> Tree:
    """The files of the packages in `unpacked`, and those that installing them would have added."""
    root = conda.for_zygote(scan(unpacked)) | _SYSTEM
    for library in _ALTERNATIVES:
        if f"{_LIBRARIES}/{library}" in root:
            root[f"{_LIBRARIES}/{library.partition('/')[2]}"] = Link(library)
    if authorities := sorted(unpacked.glob("usr/share/ca-certificates/mozilla/*.crt")):
        bundle = b"".join(file.read_bytes().rstrip() + b"\n" for file in authorities)
        root["etc/ssl/certs/ca-certificates.crt"] = File(bundle)
    return userland.set_up(root)


def startup(arguments: Sequence[str], variables: Sequence[str], preload: Sequence[str]) -> Tree:
    """The files that name the first program to the LibOS, and the modules to preload to that."""
    strings = (*arguments, "", *_ENVIRONMENT, *variables)
    return {
        "etc/wallet/init": File("".join(f"{string}\0" for string in strings).encode()),
        "etc/wallet/preload": File("".join(f"{name}\n" for name in preload).encode()),
    }


def start_files(tree: Tree, patterns: Sequence[str]) -> list[str]:
    """What a start reads of `tree`: links, and what matches `patterns` or is read by any start."""
    is_read = re.compile("|".join([*_START, *patterns])).fullmatch
    return sorted(
        path for path, member in tree.items() if isinstance(member, Link) or is_read(path)
    )


def cached_image(
    key: str, libos: LibOs, root: Callable[[Path], Tree], start: Sequence[str] = ()
) -> Path:
    """The image of the tree that `key` names. `root` makes it, and gets a folder for its files.

    `start` has patterns for the files that its first program always reads.
    """
    if isinstance(libos, gramine.Layer):
        layer = libos
        key, start = content_key(key, layer.key), (*start, *gramine.START)
        return cached_image(key, layer.libos, lambda folder: layer.put_under(root(folder)), start)

    def build(folder: Path) -> None:
        (scratch := folder / "scratch").mkdir()
        tree = root(scratch)
        with step("packing the zygote"):
            write_image(tree, libos, folder / "zygote.img", start_files(tree, start))
        libraries.record(tree, folder)
        shutil.rmtree(scratch)

    packers = (PACKAGE / name for name in _PACKERS)
    return cached("zygotes", content_key(key, libos, *packers), build) / "zygote.img"
