"""The outcome of a self-test, as a table and as JSON."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

from wallet._client.evidence import EMULATED
from wallet._node import Settings
from wallet._selftest.checks import ALL, SILENT, Results

_JSON_VERSION = 1
_LABELS = {"pass": "pass", "fail": "FAIL", "not run": "not run"}


@dataclass(frozen=True)
class Findings:
    """A result for each check. `log` is the small VM's, with any backtrace."""

    settings: Settings
    results: Results
    versions: dict[str, Any]
    log: str

    @property
    def passed(self) -> bool:
        return self.results.lacking(ALL) is None

    def table(self) -> str:
        lines = []
        for name in ALL:
            result = self.results[name]
            head = f"{name + ' *' * (name in SILENT):<15} {_LABELS[result.outcome]:<8} "
            lines.append(head + result.detail.replace("\n", "\n" + " " * len(head)))
        counts = Counter(result.outcome for result in self.results.values())
        lines += [
            "",
            "* A failure of this check has no other symptom, and breaks isolation.",
            f"{counts['pass']} passed, {counts['fail']} failed, {counts['not run']} not run.",
        ]
        if self.settings.emulated:
            lines.append(f"This says nothing of any hardware. The platform is {EMULATED}.")
        return "\n".join(lines)

    def as_json(self) -> dict[str, Any]:
        described = ("platform", "emulated", "cpus", "memory", "direct_vmsa", "emulator_commands")
        return {
            "format": _JSON_VERSION,
            "passed": self.passed,
            **{key: getattr(self.settings, key) for key in described},
            "checks": [
                {"name": name, "silent": name in SILENT, **asdict(self.results[name])}
                for name in ALL
            ],
            "versions": self.versions,
            "log": self.log.splitlines(),
        }
