"""Chooses the Debian packages of the guest, anew each day so that it takes Debian's fixes."""

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path

from wallet._build import debian
from wallet._build.cache import content_key, renew_daily
from wallet._build.debian import Package
from wallet._system.home import home
from wallet._system.locks import locked

# The first Debian whose kernel and OVMF can run under an SVSM.
SUITE = "trixie"
PYTHON_VERSION = "3.13"


@dataclass(frozen=True)
class GuestPackages:
    """The kernel, OVMF and busybox; what a kernel module is built with; and Python."""

    boot: list[Package]
    kbuild: list[Package]
    python: list[Package]


def current() -> GuestPackages:
    """The packages as this machine resolved them within the last day, or else last could."""
    file = home("cache", "pins") / f"guest-{content_key(Path(__file__))}.json"

    def store() -> None:
        # Not `files.write`: `make` runs this with a Python that has none of Wallet's dependencies.
        file.with_suffix(".new").write_text(json.dumps(asdict(_resolve())))
        file.with_suffix(".new").replace(file)

    with locked(file.with_suffix(".lock")):
        if not file.exists():
            store()
        renew_daily(file, "the guest", store)
        parts = json.loads(file.read_bytes())
    return GuestPackages(**{name: [Package(**p) for p in part] for name, part in parts.items()})


def _resolve() -> GuestPackages:
    headers = debian.resolve(SUITE, ["linux-headers-cloud-amd64"])
    image = [package for package in headers if package.name.startswith("linux-image-")]
    kbuild = [package for package in headers if re.match("linux-(headers|kbuild)-", package.name)]
    return GuestPackages(
        boot=image + debian.resolve(SUITE, ["ovmf", "busybox-static"], dependencies=False),
        kbuild=kbuild + debian.resolve(SUITE, ["libelf1t64"]),
        python=debian.resolve(SUITE, [f"python{PYTHON_VERSION}"]),
    )
