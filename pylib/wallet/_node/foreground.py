"""Runs a node as a service manager or a container expects: with its log, until a signal."""

import os
import select
import signal
import sys

from wallet._errors import Unavailable
from wallet._formats import api
from wallet._node import logs
from wallet._node.state import RunningNode
from wallet._system.progress import idle

_POLL_SECONDS = 0.05


@idle()
def serve(node: RunningNode, grace: float) -> None:
    """Copy the agent's log to stderr until SIGTERM or SIGINT, then drain for `grace` seconds."""
    signalled = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: signalled.append(number))
    with open(os.pidfd_open(node.pid)) as qemu, (node.folder / "agent.log").open("rb") as log:
        pending = b""
        while not signalled:
            if select.select([qemu], [], [], _POLL_SECONDS)[0]:
                raise Unavailable(f"the node has stopped\n{logs.last_lines(node)}")
            *lines, pending = (pending + log.read()).split(b"\n")
            for line in (logs.printable(line.decode(errors="replace")) for line in lines):
                print(line, file=sys.stderr, flush=True)
                if line == api.END_OF_ACTIVATION:
                    print(line, flush=True)
    node.drain(grace)
