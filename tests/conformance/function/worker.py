"""Runs cases of one of CPython's test modules in order, and appends each result to a journal."""

import faulthandler
import json
import os
import sys
import time
import unittest
from importlib import import_module

import test
from test import support


def flatten(suite):
    for member in suite:
        yield from flatten(member) if isinstance(member, unittest.TestSuite) else [member]


def load(unit):
    """The cases of the module `unit` by name."""
    cases = {}
    for case in flatten(unittest.defaultTestLoader.loadTestsFromModule(import_module(unit))):
        name = case.id()
        while name in cases:
            name += "'"
        cases[name] = case
    return cases


class Recorder(unittest.TestResult):
    def __init__(self, journal, cases):
        super().__init__()
        self.journal, self.process = journal, os.getpid()
        self.names = {id(case): name for name, case in cases.items()}
        self.waiting, self.last = list(cases), None
        self.write(dict.fromkeys(cases))

    def write(self, results):
        # The file is not kept open, since tests count and close descriptors.
        if os.getpid() == self.process:
            with open(self.journal, "a") as file:
                file.write(json.dumps(results) + "\n")

    def take_outcome(self):
        """The worst of what has been reported since the last call."""
        found = [
            *(("fail", text[-2000:]) for _, text in self.errors + self.failures),
            *(("fail", "unexpected success") for _ in self.unexpectedSuccesses),
            *(("skip", str(reason)) for _, reason in self.skipped),
            *(("skip", "expected failure") for _ in self.expectedFailures),
        ]
        self.errors, self.failures, self.skipped = [], [], []
        self.unexpectedSuccesses, self.expectedFailures = [], []
        return found[0] if found else ("pass", "")

    def settle(self, count):
        """Charges a class's or module's set-up to the `count` cases that it kept from running."""
        outcome, detail = self.take_outcome()
        passed_over, self.waiting = self.waiting[:count], self.waiting[count:]
        if passed_over:
            outcome = "fail" if outcome == "pass" else outcome
            self.write(dict.fromkeys(passed_over, (outcome, detail, 0)))
        elif outcome == "fail" and self.last:  # in a tear-down
            self.write({self.last: (outcome, detail, 0)})

    def startTest(self, case):
        self.settle(self.waiting.index(self.names[id(case)]))
        self.started = time.monotonic()

    def stopTest(self, case):
        self.last = self.waiting.pop(0)
        self.write({self.last: (*self.take_outcome(), time.monotonic() - self.started)})


def main(job_file, journal):
    with open(job_file) as file:
        job = json.load(file)
    faulthandler.enable()
    # As `python -m test` with no option. Above all, no test may use the network.
    support.use_resources, support.verbose = [], 0
    test.__path__.append(os.path.dirname(__file__))  # for test_sqlite3
    cases = load(job["unit"])
    wanted = job["cases"] or list(cases)
    recorder = Recorder(journal, {name: cases[name] for name in wanted if name in cases})
    recorder.write({name: ("skip", "not defined", 0) for name in wanted if name not in cases})
    unittest.TestSuite(cases[name] for name in recorder.waiting).run(recorder)
    recorder.settle(len(recorder.waiting))


if __name__ == "__main__":
    main(*sys.argv[1:])
