"""Turns what the small VM logged into the results of its checks."""

import re
from dataclasses import dataclass

from wallet._selftest.checks import IN_FIRMWARE, IN_SMALL_VM, Results

DONE = "selftest: done\n"
_VERDICT = re.compile(r"^selftest: (pass|fail) ([a-z-]+): (.*)\n", re.MULTILINE)
_EMULATOR_LAUNCHED = "launch: digest="
_EMULATOR_FAULT = re.compile(r"^(?:stopped|erased)\b.*", re.MULTILINE)
_LINES_SHOWN = 6


@dataclass(frozen=True)
class Transcript:
    """The logs of one boot. `status` is QEMU's, unless it had to be ended."""

    firmware: str
    qemu: str
    emulator: str | None  # None on hardware
    status: int | None
    ending: str

    def results(self) -> Results:
        results = Results()
        if self._launched():
            results.record("launch", "pass", "QEMU accepted the IGVM file")
        if self.firmware.strip():
            results.record("entry", "pass", "code ran from a mapping without the C-bit")
        for outcome, name, detail in _VERDICT.findall(self.firmware):
            if name in IN_FIRMWARE:
                results.record(name, outcome, detail)
        missing = [name for name in IN_SMALL_VM if name not in results]
        if DONE in self.firmware:
            results.skip(IN_SMALL_VM, results.lacking(("vcpus",)) or "the firmware left it out")
        elif missing:
            # What the firmware does between two checks prepares the second.
            results.record(missing[0], "fail", self._cause())
            results.skip(IN_SMALL_VM, f"the VM did not get past {missing[0]}")
        return results

    def _launched(self) -> bool:
        if self.firmware.strip():
            return True
        if self.emulator is not None:
            return _EMULATOR_LAUNCHED in self.emulator
        # QEMU exits with an error if it cannot launch. A guest's crash pauses it, or is a shutdown.
        return not self.status

    def _cause(self) -> str:
        last_words = re.split(r"(?m)^selftest: .*\n", self.firmware)[-1].splitlines()
        logs = {
            "firmware": [line for line in last_words if not line.startswith("  at ")],
            "emulator": _EMULATOR_FAULT.findall(self.emulator or ""),
            "QEMU": [line for line in self.qemu.splitlines() if ": warning: " not in line],
        }
        lines = [self.ending]
        for source, log in logs.items():
            lines += [f"{source}: {line}" for line in log if line.strip()][:_LINES_SHOWN]
        return "\n".join(lines)
