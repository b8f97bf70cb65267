"""Reads a node's logs, and puts names to the addresses in the monitor's backtraces."""

import re
from contextlib import suppress

from wallet._build.firmware import locate
from wallet._errors import WalletError
from wallet._formats import api
from wallet._node.state import RunningNode, name_option
from wallet._system.tools import run

SOURCES = ("emulator", "monitor", "guest", "agent", "storage", "qemu")

_LAST_LINES = 12
# OVMF clears the screen and moves the cursor, which would do so to the user's terminal.
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;=?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FRAME = re.compile(r"^  at (0x[0-9a-f]+)$", re.MULTILINE)


def read(node: RunningNode, source: str) -> str:
    """One of the logs of the node's last boot."""
    path = node.folder / f"{source}.log"
    text = printable(path.read_text(errors="replace")) if path.exists() else ""
    if source == "monitor" and _FRAME.search(text):
        # Another build's symbols would mislead, and with no build there are none.
        with suppress(WalletError):
            if node.firmware is None and node.is_current():
                return _FRAME.sub(_symbolise, text)
    return text


def printable(text: str) -> str:
    return _TERMINAL_CODES.sub("", text)


def last_lines(node: RunningNode) -> str:
    """The end of each log that is not empty."""
    report = []
    for source in SOURCES:
        if lines := read(node, source).strip().splitlines()[-_LAST_LINES:]:
            report.append(f"`wallet logs{name_option(node.name)} {source}` ends with:")
            report += (f"    {line}" for line in lines)
    return "\n".join(report)


def agent_is_serving(node: RunningNode) -> bool:
    return api.READY in read(node, "agent")


def _symbolise(frame: re.Match[str]) -> str:
    call = int(frame[1], 16) - 1  # a return address is that of the instruction after the call
    names = run("addr2line", "-Cfip", "-e", locate().monitor, hex(call))
    return f"{frame[0]} {names.rstrip()}"
