"""The exact packages of a zygote, and what the builder needs of each runtime."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from wallet._build.conda import Package as CondaPackage
from wallet._build.debian import Package as DebianPackage
from wallet._build.npm import Package as NpmPackage
from wallet._build.rootfs import LibOs
from wallet._build.wheels import Wheel


@dataclass(frozen=True)
class Pins:
    """The packages of one zygote, each with its hash."""

    debian: tuple[DebianPackage, ...]
    wheels: tuple[Wheel, ...] = ()
    npm: tuple[NpmPackage, ...] = ()
    conda: tuple[CondaPackage, ...] = ()


class Recipe(Protocol):
    """What a provider asks of a zygote, in one runtime's terms."""

    @property
    def key(self) -> str:
        """The runtime's key, a hyphen, and a hash of what else is asked for."""

    @property
    def has_own_sources(self) -> bool:
        """Whether packages come from a place where they can change under the same version."""

    def resolve_debian(self) -> tuple[DebianPackage, ...]:
        """Today's Debian packages."""

    def resolve(self) -> Pins:
        """Today's packages."""

    def image(self, pins: Pins, libos: LibOs) -> Path:
        """The zygote's image file, in the cache."""

    def compile(self, pins: Pins, folder: Path) -> dict[str, str]:
        """Add compiled files to `folder`, a zygote's root. Returns the syntax errors by path."""
