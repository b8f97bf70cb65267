"""The platforms that an app accepts."""

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Self

from wallet._attestation.floor import BREAKS, DATE, Shortfall
from wallet._attestation.refusal import FailedCheck
from wallet._attestation.tcb import Tcb
from wallet._attestation.verify import Verified
from wallet._errors import WalletError
from wallet._formats.records import DIGEST, Record, Refused

MAX_MONITORS = 64
MAX_CHIPS = 1024
CHIP_ID = 64
# Waives the need for a current revocation list, but no revocation that is known.
CURRENT_CRL = "current-CRL"
WAIVERS = (*(each.name for each in BREAKS), CURRENT_CRL)
_PLATFORM = Record(
    "platform",
    monitors=[DIGEST],
    product=str,
    min_tcb={"bootloader": int, "tee": int, "snp": int, "microcode": int, "fmc": int},
    chips=[CHIP_ID],
    floor=str,
    waive=[str],
)


@dataclass(frozen=True)
class Platform:
    """Where an app may run."""

    # The measurements of the accepted firmwares, from which their launch digests follow.
    monitors: tuple[bytes, ...]
    min_tcb: Tcb = field(default_factory=Tcb)
    # The one processor family to accept, such as "Genoa"; each numbers its TCB in its own way.
    product: str | None = None
    # The ids of the chips to accept. None listed stands for any.
    chips: tuple[bytes, ...] = ()
    # The date of the floor that the provider held its nodes to, if it had one. A running node must
    # meet the verifier's own floor, whatever this is.
    floor: str = ""
    # Of `WAIVERS`, or of those that a later Wallet knows.
    waive: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not 1 <= len(self.monitors) <= MAX_MONITORS:
            raise WalletError(f"an app accepts from 1 to {MAX_MONITORS} monitor measurements")
        if any(len(monitor) != DIGEST for monitor in self.monitors):
            raise WalletError(f"a monitor's measurement has {DIGEST} bytes")
        if len(self.chips) > MAX_CHIPS or any(len(chip) != CHIP_ID for chip in self.chips):
            raise WalletError(f"an app lists up to {MAX_CHIPS} chips, by ids of {CHIP_ID} bytes")
        if not re.fullmatch(r"([0-9]{4}(-[0-9]{2}){1,2})?", self.floor):
            raise WalletError("the date of the floor is not a date")
        if not all(re.fullmatch(r"[A-Za-z0-9-]{1,32}", name) for name in self.waive):
            raise WalletError("a waiver's name is 1 to 32 of A-Z a-z 0-9 -")

    @classmethod
    def decode(cls, record: bytes, what: str) -> Self:
        keys = _PLATFORM.decode(record, what)
        try:
            return cls(
                tuple(keys["monitors"]),
                Tcb(**keys["min_tcb"]),
                keys["product"] or None,
                tuple(keys["chips"]),
                keys["floor"],
                tuple(keys["waive"]),
            )
        except (ValueError, WalletError) as error:
            raise Refused(what, str(error)) from error

    @property
    def record(self) -> bytes:
        return _PLATFORM.encode(
            monitors=list(self.monitors),
            product=self.product or "",
            min_tcb=asdict(self.min_tcb),
            chips=list(self.chips),
            floor=self.floor,
            waive=list(self.waive),
        )

    def unwaived(self, verified: Verified) -> list[Shortfall]:
        """How a report is under today's floor, but for what the app accepts."""
        return [each for each in verified.under_floor if each.name not in self.waive]

    def check_running(self, verified: Verified) -> None:
        """Refuses to trust a node now that is under today's floor."""
        _refuse(self.unwaived(verified), DATE)

    def check_past(self, verified: Verified) -> None:
        """Refuses a node to which the provider, by the floor of its day, gave no keys."""
        _refuse([each for each in self.unwaived(verified) if each.date <= self.floor], self.floor)

    def widenings(self, earlier: "Platform") -> list[str]:
        """Each way in which this accepts a node that `earlier` does not."""
        found = [f"the monitor {new.hex()}" for new in self.monitors if new not in earlier.monitors]
        if not self.min_tcb.meets(earlier.min_tcb):
            found.append(f"a lower minimum TCB, {self.min_tcb}")
        if earlier.product not in (None, self.product):
            found.append(f"other processors than {earlier.product}")
        if earlier.chips:
            new_chips = [f"the chip {new.hex()}" for new in self.chips if new not in earlier.chips]
            found += new_chips if self.chips else ["any chip"]
        if self.floor < earlier.floor:
            found.append(f"firmware under the floor of {earlier.floor}")
        return found + [f"a waiver of {name}" for name in self.waive if name not in earlier.waive]

    def describe(self) -> list[tuple[str, str]]:
        """Labelled rows for a person."""
        rows = [("monitor", monitor.hex()) for monitor in self.monitors]
        rows += [("processor", self.product or "any"), ("min TCB", str(self.min_tcb))]
        rows += [("chip", chip.hex()) for chip in self.chips] or [("chip", "any")]
        rows += [("floor", self.floor or "none recorded")]
        return rows + [("WAIVED", name) for name in self.waive]


def _refuse(shortfalls: list[Shortfall], date: str) -> None:
    if shortfalls:
        raise FailedCheck(
            "floor",
            f"a processor with the fixes published up to {date}",
            f"that {listed(shortfalls)}",
            "The host's operator must update it. To run on it all the same, the provider lists "
            "these names under `waive` in the [platform] of wallet.toml",
        )


def listed(shortfalls: Iterable[Shortfall]) -> str:
    return "; ".join(map(str, shortfalls))
