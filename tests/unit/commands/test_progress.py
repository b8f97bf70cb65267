"""No long wait is silent, and none floods a log."""

import os
import pty
import re
import subprocess
import sys
import termios

import pytest

# A command whose clock runs 25 times as fast.
PROGRAM = """
import sys, time, click
from wallet import _cli
from wallet._system import progress
from wallet._system.progress import idle, step, waiting

progress._SILENCE, progress._POLL_SECONDS = 0.18, 0.008
_cli._Commands.get_command = lambda *_: click.Command("x", callback=lambda: exec(sys.argv[1]))
_cli.main(["x"])
"""


def said(code, **streams):
    streams = {"stderr": subprocess.PIPE, "stdout": subprocess.PIPE} | streams
    command = [sys.executable, "-c", PROGRAM, code]
    done = subprocess.run(command, text=True, check=True, env={"TERM": "xterm"}, **streams)
    return re.sub(r" \(\d+ s\)", "", done.stderr or "").splitlines()


def test_any_command_speaks_up_for_as_long_as_it_waits():
    lines = said("time.sleep(2)")
    assert set(lines) == {"wallet: still working"} and 4 <= len(lines) <= 12


def test_only_the_innermost_wait_speaks():
    lines = said("with step('booting'), waiting('sending'): time.sleep(1)")
    assert lines[0] == "wallet: booting"
    assert "wallet: still sending" in lines
    assert lines.count("wallet: still booting") <= 1


def test_a_command_that_is_idle_says_nothing():
    assert said("with idle(): time.sleep(1)") == []


@pytest.mark.timeout(60)
def test_a_terminal_gets_one_line_that_is_redrawn_and_then_wiped():
    master, slave = pty.openpty()
    termios.tcsetwinsize(slave, (24, 80))
    said("time.sleep(1.7); print('done', file=sys.stderr)", stderr=slave)
    shown = os.read(master, 1 << 16).decode()
    os.close(master), os.close(slave)
    assert re.fullmatch(r"(\rwallet: still working \(\d+ s\)){2,}\r {27,}\rdone\r\n", shown)
