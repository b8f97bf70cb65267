"""The platforms that an app accepts."""

from dataclasses import asdict, dataclass, field
from typing import Self

from wallet._attestation.tcb import Tcb
from wallet._errors import WalletError
from wallet._formats.records import DIGEST, Record, Refused

MAX_MONITORS = 64
_PLATFORM = Record(
    "platform",
    monitors=[DIGEST],
    product=str,
    min_tcb={"bootloader": int, "tee": int, "snp": int, "microcode": int, "fmc": int},
)


@dataclass(frozen=True)
class Platform:
    """Where an app may run."""

    # The measurements of the accepted firmwares, from which their launch digests follow.
    monitors: tuple[bytes, ...]
    min_tcb: Tcb = field(default_factory=Tcb)
    # The one processor family to accept, such as "Genoa"; each numbers its TCB in its own way.
    product: str | None = None

    def __post_init__(self) -> None:
        if not 1 <= len(self.monitors) <= MAX_MONITORS:
            raise WalletError(f"an app accepts from 1 to {MAX_MONITORS} monitor measurements")
        if any(len(monitor) != DIGEST for monitor in self.monitors):
            raise WalletError(f"a monitor's measurement has {DIGEST} bytes")

    @classmethod
    def decode(cls, record: bytes, what: str) -> Self:
        keys = _PLATFORM.decode(record, what)
        try:
            return cls(tuple(keys["monitors"]), Tcb(**keys["min_tcb"]), keys["product"] or None)
        except (ValueError, WalletError) as error:
            raise Refused(what, str(error)) from error

    @property
    def record(self) -> bytes:
        return _PLATFORM.encode(
            monitors=list(self.monitors), product=self.product or "", min_tcb=asdict(self.min_tcb)
        )

    def widenings(self, earlier: "Platform") -> list[str]:
        """Each way in which this accepts a node that `earlier` does not."""
        found = [f"the monitor {new.hex()}" for new in self.monitors if new not in earlier.monitors]
        if not self.min_tcb.meets(earlier.min_tcb):
            found.append(f"a lower minimum TCB, {self.min_tcb}")
        if earlier.product not in (None, self.product):
            found.append(f"other processors than {earlier.product}")
        return found

    def describe(self) -> list[tuple[str, str]]:
        """Labelled rows for a person."""
        rows = [("monitor", monitor.hex()) for monitor in self.monitors]
        return [*rows, ("processor", self.product or "any"), ("min TCB", str(self.min_tcb))]
