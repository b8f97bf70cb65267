"""What a build yields: an app in clear, with its measurements. No key is involved."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from wallet._attestation import Tcb, floor
from wallet._attestation.platform import Platform
from wallet._formats.chain import Chain
from wallet._formats.manifest import read_manifest
from wallet._formats.policy import MAX_BODY, MAX_PROCESSES, Access, AppLimits


@dataclass(frozen=True)
class Zygote:
    """A zygote's image file."""

    image: Path
    measurement: bytes

    @classmethod
    def of(cls, image: Path) -> Self:
        """The zygote in the file `image`."""
        with image.open("rb") as file:
            return cls(image, read_manifest(file).measurement)


@dataclass(frozen=True)
class BuiltFunction:
    """A function and its limits. Sizes are in bytes, the timeout in seconds."""

    name: str
    zygote: Zygote
    archive: bytes = field(repr=False)
    entry: bool
    memory: int
    timeout: float
    request: int
    reply: int
    network: tuple[str, ...] = ()
    storage: bool = False
    object: int = MAX_BODY
    processes: int = MAX_PROCESSES
    keep_state: bool = False
    # The declared secrets that it has handles of, or None if it has no I/O trustlet.
    secrets: tuple[str, ...] | None = None
    # Those whose values it gets.
    readable: tuple[str, ...] = ()
    # Each file's size, and why each of the others is not there. A prebuilt app has neither.
    packed: dict[str, int] = field(default_factory=dict, repr=False, compare=False)
    left_out: dict[str, str] = field(default_factory=dict, repr=False, compare=False)

    @cached_property
    def measurement(self) -> bytes:
        return hashlib.sha384(self.archive).digest()


@dataclass(frozen=True)
class Declared:
    """A secret without its value, which is in the `file` if there is one, and else in `env`."""

    name: str
    env: str
    file: str | None
    hosts: tuple[str, ...]
    operations: tuple[str, ...]
    headers: tuple[str, ...]
    readable: bool = False

    @property
    def source(self) -> str:
        return f"${self.env}" if self.file is None else self.file


@dataclass(frozen=True)
class Secrets:
    """An app's secrets, whose files are in `folder`."""

    declared: tuple[Declared, ...] = ()
    folder: Path = field(default=Path(), compare=False)
    # By name, once they have been read for a deployment.
    values: dict[str, str] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class BuiltApp:
    """An app's functions by name, its chains and limits, and the platforms that it accepts."""

    functions: dict[str, BuiltFunction]
    monitors: tuple[bytes, ...]
    minimum_tcb: Tcb
    product: str | None
    chains: tuple[Chain, ...] = ()
    limits: AppLimits = field(default_factory=AppLimits)
    # That of its I/O trustlet.
    io: Zygote | None = None
    secrets: Secrets = Secrets()
    chips: tuple[bytes, ...] = ()
    waive: tuple[str, ...] = ()
    access: Access = field(default_factory=Access)

    @property
    def platform(self) -> Platform:
        return Platform(
            self.monitors, self.minimum_tcb, self.product, self.chips, floor.DATE, self.waive
        )

    @property
    def zygotes(self) -> list[Zygote]:
        """Each one once, the I/O trustlet's too."""
        own = [function.zygote for function in self.functions.values()]
        return list(dict.fromkeys([*own, self.io] if self.io else own))
