"""The zygote of a function with a `bootstrap`: Debian's tools, and zygotes/provided."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wallet._artifacts.archive import File, Link, Tree
from wallet._build import cpython, firmware, provided_program, rootfs
from wallet._build.cache import cached, content_key
from wallet._build.debian import Package
from wallet._build.pins import Pins
from wallet._build.runtimes import PROVIDED, PYTHON_3_11
from wallet._system.progress import step

_PROGRAM = "usr/lib/wallet/provided"
# Scripts that were written for Amazon Linux count on these.
_PACKAGES = ("curl", rootfs.CERTIFICATES)
_ROOTS: Tree = {"etc/pki/tls/certs/ca-bundle.crt": Link("/etc/ssl/certs/ca-certificates.crt")}
# As on Lambda, a function's own libraries are found, after the system's.
_LIBRARIES = ("/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu", "/function", "/function/lib")
_ENVIRONMENT = (f"LD_LIBRARY_PATH={':'.join(_LIBRARIES)}",)


@dataclass(frozen=True)
class Recipe:
    """What a provider asks of a zygote. With `go`, the `bootstrap` is built from that folder."""

    debian: Sequence[str] = ()
    go: Path | None = None

    has_own_sources = False

    @property
    def key(self) -> str:
        return f"{PROVIDED.key}-{content_key(json.dumps(sorted(set(self.debian))))}"

    def resolve_debian(self) -> tuple[Package, ...]:
        return rootfs.resolve([*_PACKAGES, *self.debian])

    def resolve(self) -> Pins:
        return Pins(self.resolve_debian())

    def image(self, pins: Pins, libos: rootfs.LibOs) -> Path:
        program, unpacked = firmware.locate().provided, _install(pins.debian)

        def root(_scratch: Path) -> Tree:
            startup = rootfs.startup([f"/{_PROGRAM}"], _ENVIRONMENT, ())
            own: Tree = {_PROGRAM: File(program, executable=True)}
            return rootfs.system(unpacked) | _ROOTS | own | startup

        key = content_key(Path(__file__), program, unpacked.name)
        return rootfs.cached_image(key, libos, root, [_PROGRAM])

    def compile(self, pins: Pins, folder: Path) -> dict[str, str]:
        if self.go:
            provided_program.build_go(self.go, folder / "function" / provided_program.NAME)
        return {}


def _install(packages: Sequence[Package]) -> Path:
    """The cached root file system of `packages`."""
    # Without its bytecode, each start of Python would compile what it imports.
    if any(package.name == PYTHON_3_11.name for package in packages):
        return cpython.install(packages, ()).root

    def build(root: Path) -> None:
        with step(f"unpacking Debian's tools ({len(packages)} packages)"):
            rootfs.unpack(packages, root)

    key = content_key(Path(rootfs.__file__), *(package.sha256 for package in packages))
    return cached("provided", key, build)
