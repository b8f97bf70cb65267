"""Traces handlers that the tests write."""

import re
import tempfile
import textwrap
from pathlib import Path

from wallet._build import lock, project
from wallet._lab.leaks import report, session

EVENTS = [{"user": "ada", "secret": "one", "n": 3}, {"user": "bob", "secret": "two", "n": 4}]


def check(source, events=EVENTS, **files):
    """Asserts that the findings are just those that the source's comments mark.

    `# leak` or `# state` marks the line that writes, or that calls the library which does.
    `# read` marks a line that must be among the reads.
    """
    source = textwrap.dedent(source)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "function.py").write_text(source)
        for name, text in files.items():
            Path(folder, name).write_text(text)
        (function,) = project.load(Path(folder)).functions
        pins = lock.Lock(None, write=False, update=False)
        outcome = session.trace(function, pins, events * 2, 300)
    assert not outcome.failures, outcome.failures[0]
    marks = {
        (word, number)
        for number, line in enumerate(source.splitlines(), 1)
        for word in re.findall(r"leak|state|read", line.partition("#")[2])
    }
    found = {(each.kind, each.write.nearest.number) for each in outcome.findings}
    assert found == {mark for mark in marks if mark[0] != "read"}, report.text(outcome)
    reads = {("read", read.nearest.number) for each in outcome.findings for read in each.reads}
    assert marks - found <= reads
    return outcome.findings
