"""The security patch levels of a platform's firmware, which AMD calls its TCB version."""

import re
from dataclasses import asdict, dataclass
from typing import Self

# The byte that holds each level (SEV-SNP firmware ABI, TCB_VERSION).
_BEFORE_TURIN = {"bootloader": 0, "tee": 1, "snp": 6, "microcode": 7}
LAYOUTS = {
    "Milan": _BEFORE_TURIN,
    "Genoa": _BEFORE_TURIN,
    "Turin": {"fmc": 0, "bootloader": 1, "tee": 2, "snp": 3, "microcode": 7},
}


@dataclass(frozen=True)
class Tcb:
    """One patch level for each component. Only Turin has an FMC; elsewhere it counts as 0."""

    bootloader: int = 0
    tee: int = 0
    snp: int = 0
    microcode: int = 0
    fmc: int = 0

    def __post_init__(self) -> None:
        for name, level in asdict(self).items():
            if type(level) is not int or not 0 <= level <= 255:
                raise ValueError(f"{name} must be a whole number from 0 to 255, not {level!r}")

    @classmethod
    def decode(cls, raw: bytes, product: str) -> Self:
        """Reads the 8 bytes of a TCB_VERSION as `product` lays them out."""
        return cls(**{name: raw[offset] for name, offset in LAYOUTS[product].items()})

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads text such as `snp=8,microcode=115`. A level that is left out is 0."""
        names = list(asdict(cls()))
        levels: dict[str, int] = {}
        for part in text.split(","):
            match = re.fullmatch(r"\s*([a-z]+)\s*=\s*([0-9]{1,3}|0x[0-9a-f]{1,2})\s*", part.lower())
            if not match or match[1] not in names:
                raise ValueError(f"{part!r} is not NAME=LEVEL with a name from {', '.join(names)}")
            if match[1] in levels:
                raise ValueError(f"{match[1]} is given twice")
            levels[match[1]] = int(match[2], 16 if "x" in match[2] else 10)
        return cls(**levels)

    def meets(self, minimum: "Tcb") -> bool:
        """Whether every level is at least `minimum`'s: a high one makes up for no other."""
        return all(level >= getattr(minimum, name) for name, level in asdict(self).items())

    def __str__(self) -> str:
        return ",".join(f"{k}={v}" for k, v in asdict(self).items() if v or k != "fmc")
