"""The LibOS's tests, which run both on the host harness and in a trustlet.

They need a fixture `run`: it takes the name of a function in libos_checks/, and gives its result
and its log or raises FunctionError.
"""

import re
import time

import pytest
from wallet import FunctionError

from testkit import TESTS

FOLDER = TESTS / "libos_checks"
CHECKS = [
    f"{file.stem.removeprefix('of_')}.{name}"
    for file in sorted(FOLDER.glob("of_*.py"))
    for name in re.findall(r"^def (check_\w+)", file.read_text(), re.MULTILINE)
]


class Suite:
    @pytest.mark.parametrize("check", CHECKS)
    def test_check(self, run, check):
        value, log = run(check)
        assert value is None
        assert "Traceback" not in log

    def test_each_request_has_fresh_randomness_and_the_time(self, run):
        (first, unix, _), (second, *_) = (run("differences.fresh")[0] for _ in range(2))
        assert first != second
        assert abs(unix - time.time()) < 120

    def test_an_unimplemented_call_is_listed_once(self, run):
        value, log = run("differences.unimplemented")
        assert value == ["ENOSYS", "ENOSYS"]
        assert log == "before\n[wallet: system call 101 (ptrace) is not implemented]\n"

    def test_a_long_log_is_cut(self, run):
        value, log = run("differences.chatter")
        assert (value, len(log)) == ("done", 1 << 20)
        assert log.endswith("[wallet: the log was cut at 1 MiB]\n")

    @pytest.mark.parametrize(
        ("name", "cause"),
        [("crash", "SIGSEGV"), ("leave", "exited with status 7"), ("deadlock", "deadlock")],
    )
    def test_a_function_that_cannot_answer_fails_with_the_cause(self, run, name, cause):
        with pytest.raises(FunctionError, match=cause):
            run(f"differences.{name}")
