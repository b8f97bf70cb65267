"""The library that gives QEMU's ports a queue, tried on a program that listens as libslirp does."""

import subprocess
import sys

from wallet._node import backlog

BURST = """
import socket, subprocess
with socket.create_server(("127.0.0.1", 0), backlog=1) as server:
    callers = [socket.create_connection(server.getsockname(), 5) for _ in range(100)]
    subprocess.run(["true"])  # as a service, whose standard error is the guest's stream
    print(len(callers))
"""


def test_a_burst_waits_to_be_accepted_and_children_are_left_alone():
    with backlog.lengthened([sys.executable, "-c", BURST]) as (command, library):
        done = subprocess.run(command, pass_fds=[library], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("100\n", "")
