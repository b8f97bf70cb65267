"""The runner of `make conformance`, on made-up cases: only a pass counts, and none is lost."""

import pytest
from conformance.__main__ import REQUIRED_PERCENT
from conformance.comparison import report
from conformance.function import function
from conformance.results import Store, run_cases
from wallet import FunctionError, WalletError

CASES = """
import os, time, unittest

class A(unittest.TestCase):
    def test_1_crash(self): os._exit(0)
    def test_2_pass(self): pass
    def test_3_hang(self): time.sleep(600)
    def test_4_skip(self): self.skipTest("")
    def test_5_fail(self):
        with self.subTest():
            self.fail()

class B(unittest.TestCase):
    setUpClass = classmethod(lambda _: 1 / 0)
    def test_6_fail(self): pass

class C(unittest.TestCase):
    def test_7_pass(self): pass
"""


def test_each_case_gets_its_own_outcome(tmp_path, monkeypatch):
    (tmp_path / "made_up.py").write_text(CASES)
    monkeypatch.setitem(function.ENVIRONMENT, "PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(function.tempfile, "tempdir", str(tmp_path))
    results = run_cases(function.handler, "made_up", None, patience=5)
    outcomes = [outcome for outcome, *_ in results.values()]
    assert outcomes == ["crash", "pass", "time-out", "skip", "fail", "fail", "pass"]


def test_a_lost_request_is_blamed_on_one_case():
    def call(event):
        if "c" in event["cases"]:
            raise FunctionError("the LibOS panicked")
        return dict.fromkeys(event["cases"], ("pass", "", 0))

    results = run_cases(call, "unit", list("abcde"), patience=1)
    assert [results[name][0] for name in "abcde"] == ["pass", "pass", "crash", "pass", "pass"]


@pytest.mark.parametrize(("skips", "enough"), [(1, True), (2, False)])
def test_a_new_skip_counts_against_the_threshold(tmp_path, skips, enough):
    native, tested = Store(tmp_path / "native"), Store(tmp_path / "trustlet")
    native.add("unit", {n: ["pass" if n < 100 else "fail", "", 0] for n in range(120)})
    tested.add("unit", {n: ["skip" if n < skips else "pass", "", 0] for n in range(120)})
    assert report({"module": ["unit"]}, native, tested, REQUIRED_PERCENT) is enough


def test_a_suite_that_mostly_fails_on_linux_proves_nothing(tmp_path):
    store = Store(tmp_path)
    store.add("unit", {n: ["fail" if n else "pass", "", 0] for n in range(9)})
    with pytest.raises(WalletError, match="too few"):
        report({"module": ["unit"]}, store, store, REQUIRED_PERCENT)
