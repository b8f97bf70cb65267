"""The systems that are compared, which differ only in how long a start takes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from wallet._errors import WalletError
from wallet._system.text import read_text

MAX_START = 86_400


@dataclass(frozen=True)
class System:
    """Start times in seconds. Only a system with zygotes has a lukewarm start."""

    title: str
    cold: float
    lukewarm: float | None = None
    warm: float = 0.0
    source: str = "paper"


# From sections 3.2 and 7.3 of the paper; the container's from 7.2, as Figure 1a's is not in print.
PAPER = {
    "wallet": System("Wallet", 2.38, 0.0103),
    "cvm": System("CVM", 8.3),
    "vm": System("VM", 3.7),
    "container": System("Container", 1.93),
}

_Seconds = Annotated[float, Field(ge=0, le=MAX_START, strict=True)]


class _Starts(BaseModel):
    cold: _Seconds
    lukewarm: _Seconds
    warm: _Seconds


class _Bench(BaseModel):
    version: Literal[1]
    emulated: bool
    starts: _Starts


def measured(file: Path) -> dict[str, System]:
    """The systems, with the start times that `wallet bench --json` has written to `file`."""
    try:
        bench = _Bench.model_validate_json(read_text(file, 16 << 20))
    except ValidationError as error:
        first = error.errors()[0]
        problem = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        raise WalletError(f"{file} is not what `wallet bench --json` prints: {problem}") from error
    source = "emulator" if bench.emulated else "hardware"
    return PAPER | {"wallet": System("Wallet", **bench.starts.model_dump(), source=source)}
