"""What the builder hands to a provider: an app in clear, with no keys involved."""

from dataclasses import dataclass, field
from pathlib import Path

from wallet._attestation import Tcb
from wallet._protocol.policy import Rule


@dataclass(frozen=True)
class BuiltFunction:
    rule: Rule
    # The zygote image whose measurement is `rule.zygote`.
    image: Path
    # The bytes whose hash is `rule.function`.
    archive: bytes = field(repr=False)


@dataclass(frozen=True)
class BuiltApp:
    functions: tuple[BuiltFunction, ...]
    # The accepted launch measurements; with none, that of the local firmware.
    monitors: tuple[bytes, ...] = ()
    min_tcb: Tcb = field(default_factory=Tcb)
    product: str | None = None
