"""The connection between the experiments in the guest and the host: one JSON value a line."""

import json
import socket
from typing import Any


class Link:
    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(None)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connection, self._lines = connection, connection.makefile("rb")

    def send(self, value: Any) -> None:
        self._connection.sendall(json.dumps(value).encode() + b"\n")

    def receive(self) -> Any:
        if not (line := self._lines.readline()):
            raise EOFError("the other end has gone")
        return json.loads(line)

    def ask(self, *question: Any) -> Any:
        self.send(question)
        return self.receive()

    def close(self) -> None:
        self._lines.close()
        self._connection.close()
