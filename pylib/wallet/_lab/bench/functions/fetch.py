"""Calls an API on a new connection: with a handle if it has one, and else with the event's key."""

import http.client
import os
import socket
import ssl
from typing import Any

# With or without an I/O trustlet, it trusts one certificate, which the snapshot has parsed.
_TLS = ssl.create_default_context(cafile=os.environ.get("REQUESTS_CA_BUNDLE", "root.pem"))


def handler(event: dict[str, Any]) -> int:
    headers = {"Authorization": f"Bearer {os.environ.get('API_KEY') or event['key']}"}
    connection = http.client.HTTPSConnection(event["host"], context=_TLS)
    if event["handshake"]:
        # Such a socket keeps its TLS with the I/O trustlet, as those of Node.js and asyncio do.
        plain = socket.create_connection((connection.host, connection.port))
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sock = _TLS.wrap_socket(
            plain, server_hostname=connection.host, suppress_ragged_eofs=False
        )
    for _ in range(event["requests"]):
        connection.request("GET", f"/{event['delay']}", headers=headers)
        answer = connection.getresponse()
        answer.read()
    connection.close()
    return answer.status
