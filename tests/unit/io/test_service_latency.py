"""The storage service keeps no sender waiting for an acknowledgement."""

import socket
import subprocess
import sys
import time

from wallet._sealed_store import wire


def test_a_request_in_two_packets_is_answered_at_once(tmp_path):
    command = [sys.executable, "-m", "wallet._storage.service", tmp_path, tmp_path / "log"]
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname(), 60) as qemu,  # with Nagle's algorithm
        listener.accept()[0] as far,
        subprocess.Popen(command, stdin=far),
        qemu,
    ):
        qemu.sendall(bytes(48))
        seconds = []
        for _ in range(50):
            probe, began = wire.new_probe(), time.monotonic()
            qemu.sendall(probe[:1])
            time.sleep(0.001)
            qemu.sendall(probe[1:])
            assert qemu.recv(len(probe)) == probe
            seconds.append(time.monotonic() - began)
    # Linux acknowledges a connection's first packets at once, and later ones after 40 ms.
    assert min(seconds[30:]) < 0.03
