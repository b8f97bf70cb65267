"""The checks, in their order, and what can come of one."""

import re
from dataclasses import dataclass
from typing import Literal

from wallet._node.logs import printable

# Those that selftest/src/main.rs logs.
IN_FIRMWARE = (
    *("cpuid", "invlpgb", "split", "unvalidated", "svme", "traps", "timer"),
    *("vcpus", "flush", "running-vmsa", "halt"),
)
IN_SMALL_VM = ("launch", "entry", *IN_FIRMWARE)
ON_NODE = ("boot", "report", "measurement", "function", "deadline")
ALL = (*IN_SMALL_VM, *ON_NODE)
# A host that fails one of these runs Wallet without a symptom, and without its isolation.
SILENT = ("unvalidated", "flush", "running-vmsa")

# Results get published, so they hold no chip id. Nor do they hold an observed launch digest, which
# nobody should copy into an app file.
_IDENTIFIER = re.compile(r"\b[0-9a-fA-F]{16,}\b")

Outcome = Literal["pass", "fail", "not run"]


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    detail: str


class Results(dict[str, Result]):
    """The results so far, by the name of the check."""

    def record(self, name: str, outcome: Outcome, detail: str) -> None:
        self[name] = Result(outcome, publishable(detail))

    def skip(self, names: tuple[str, ...], reason: str) -> None:
        """Record as not run those of `names` that have no result."""
        for name in names:
            self.setdefault(name, Result("not run", reason))

    def lacking(self, names: tuple[str, ...]) -> str | None:
        """Why a check that needs `names` cannot run, if it cannot."""
        unmet = (name for name in names if self[name].outcome != "pass")
        return next((f"it needs {name}" for name in unmet), None)


def publishable(text: str) -> str:
    return _IDENTIFIER.sub("...", printable(text))
