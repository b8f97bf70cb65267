"""What a build yields: an app in clear, with its measurements. No key is involved."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from wallet._attestation import Tcb
from wallet._build.manifest import read_manifest
from wallet._protocol.chain import Chain
from wallet._protocol.policy import MAX_BODY, MAX_PROCESSES, AppLimits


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
    # Each file's size, and why each of the others is not there. A prebuilt app has neither.
    packed: dict[str, int] = field(default_factory=dict, repr=False, compare=False)
    left_out: dict[str, str] = field(default_factory=dict, repr=False, compare=False)

    @cached_property
    def measurement(self) -> bytes:
        return hashlib.sha384(self.archive).digest()


@dataclass(frozen=True)
class Build:
    """An app's functions by name, its chains and limits, and the platforms that it accepts."""

    functions: dict[str, BuiltFunction]
    monitors: tuple[bytes, ...]
    minimum_tcb: Tcb
    product: str | None
    chains: tuple[Chain, ...] = ()
    limits: AppLimits = field(default_factory=AppLimits)
