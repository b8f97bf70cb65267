"""SeBS's `storage` for the baselines: a trustlet's own code, over a connection that stays open.

It is copied into the function's folder, beside `baseline.py`'s root.
"""

import json
import os
import socket

from _wallet.store.objects import Objects
from _wallet.store.remote import Remote
from _wallet.store.sealing import Sealer
from _wallet.store.store import Store

_ACCESS = json.loads(os.environ["BASELINE_STORAGE"])


def _connect() -> socket.socket:
    connection = socket.create_connection(tuple(_ACCESS["address"]))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.sendall(bytes.fromhex(_ACCESS["app"]))
    return connection


class storage:
    @staticmethod
    def get_instance() -> Objects:
        sealer = Sealer.of(bytes.fromhex(_ACCESS["key"]))
        return Objects(Store(lambda: sealer, Remote(_connect)))
