"""The floor: the published breaks of SEV-SNP, and how a report shows that each has been fixed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from wallet._attestation.report import Report

# CPUID's family, model and stepping. Each of these numbers its microcode on its own.
_MILAN, _MILAN_X = (0x19, 0x01, 1), (0x19, 0x01, 2)
_GENOA, _GENOA_X, _BERGAMO = (0x19, 0x11, 1), (0x19, 0x11, 2), (0x19, 0xA0, 2)  # and Siena
_TURIN, _TURIN_DENSE = (0x1A, 0x02, 1), (0x1A, 0x11, 0)
_PROCESSORS = {
    "Milan": (_MILAN, _MILAN_X),
    "Genoa": (_GENOA, _GENOA_X, _BERGAMO),
    "Turin": (_TURIN, _TURIN_DENSE),
}


@dataclass(frozen=True)
class Break:
    """A published break. Its fix asks nothing of a product or processor that is not listed."""

    name: str
    # The year and month of its publication.
    date: str
    snp: Mapping[str, int] = field(default_factory=dict)
    # A bit of the mitigation vectors, by product.
    bit: Mapping[str, int] = field(default_factory=dict)
    microcode: Mapping[tuple[int, int, int], int] = field(default_factory=dict)
    alias_check: bool = False
    # The products for which there is no fix.
    unfixed: tuple[str, ...] = ()

    def lacks(self, report: Report, product: str) -> Iterator[str]:
        """Each sign of the fix that `report` does not show."""
        if product in self.unfixed:
            yield f"a processor other than {product}, whose reports can be forged"
        if self.alias_check and not report.alias_check_complete:
            yield "a completed check for aliased memory"
        tcbs = report.tcbs(product).values()
        if (snp := min(tcb.snp for tcb in tcbs)) < self.snp.get(product, 0):
            yield f"snp={self.snp[product]}, not {snp}"
        if product in self.bit and not report.mitigations >> self.bit[product] & 1:
            yield f"bit {self.bit[product]} of the mitigation vectors"
        if self.microcode.keys().isdisjoint(_PROCESSORS[product]):
            return
        level = min(tcb.microcode for tcb in tcbs)
        if report.cpu is None:
            yield "a report that names its processor"
        elif report.cpu not in _PROCESSORS[product]:
            yield "a known processor, not family {:#x} model {:#x} stepping {}".format(*report.cpu)
        elif level < self.microcode.get(report.cpu, 0):
            yield f"microcode={self.microcode[report.cpu]}, not {level}"


# Signed app files hold these names and dates. So a new demand is a new entry, with a later date.
BREAKS = (
    Break("SB-3015", "2024-12", alias_check=True),
    Break(
        "SB-3019",
        "2025-02",
        snp={"Genoa": 0x17},
        microcode={_MILAN: 0xDB, _MILAN_X: 0x44}
        | {_GENOA: 0x54, _GENOA_X: 0x4F, _BERGAMO: 0x19, _TURIN: 0x47},
    ),
    Break(
        "SB-3020",
        "2025-10",
        snp={"Milan": 0x1B, "Genoa": 0x1B, "Turin": 0x04},
        bit={"Milan": 1, "Genoa": 1, "Turin": 0},
    ),
    Break(
        "SB-3027",
        "2026-01",
        microcode={_MILAN: 0xDE, _MILAN_X: 0x47, _TURIN: 0x51, _TURIN_DENSE: 0x4E}
        | {_GENOA: 0x56, _GENOA_X: 0x51, _BERGAMO: 0x1B},
    ),
    Break("SB-3016", "2026-04", snp={"Milan": 0x1B, "Genoa": 0x1B}, bit={"Milan": 2, "Genoa": 2}),
    Break("SB-3030", "2026-05", snp={"Milan": 0x1D}),
    Break("BadFuse", "2026-05", unfixed=("Milan",)),
    Break(
        "SB-3059",
        "2026-11",
        snp={"Milan": 0x1F, "Genoa": 0x1E, "Turin": 0x08},
        bit={"Genoa": 6, "Turin": 12},
    ),
    Break(
        "SB-3061", "2026-11", microcode={_GENOA: 0x5B, _GENOA_X: 0x5B, _BERGAMO: 0x1F, _TURIN: 0x76}
    ),
)
DATE = max(each.date for each in BREAKS)


@dataclass(frozen=True)
class Shortfall:
    """A break whose fix a report does not show, and what the report `lacks` for that."""

    name: str
    date: str
    lacks: str

    def __str__(self) -> str:
        return f"{self.name} needs {self.lacks}"


def shortfalls(report: Report, product: str) -> tuple[Shortfall, ...]:
    """How `report` is under the floor. Only its chain's root can say what `product` is."""
    found = ((each, " and ".join(each.lacks(report, product))) for each in BREAKS)
    return tuple(Shortfall(each.name, each.date, lacks) for each, lacks in found if lacks)
