"""The node's storage service in threads of the test's process, and the ways to reach it."""

import socket
import threading
from contextlib import contextmanager
from socketserver import ThreadingUnixStreamServer
from tempfile import TemporaryDirectory

from wallet._sealed_store.remote import Remote
from wallet._sealed_store.sealing import Sealer
from wallet._sealed_store.store import Store
from wallet._storage import location, service

from testkit.stand_ins.agent import serving

KEY, APP = bytes(range(32)), b"a" * 48
SEALER = Sealer(KEY)


def ring(keys):
    """The keys of these epochs, as a monitor gives them."""
    return b"".join(epoch.to_bytes(8) + key for epoch, key in keys.items())


STORAGE_KEYS = {"storage": KEY + ring({0: KEY})}


def connect(place, app=APP):
    """A stream to a service of its own, as the guest would open it."""
    ours, theirs = socket.socketpair()
    threading.Thread(target=service.serve, args=(theirs, str(place)), daemon=True).start()
    ours.sendall(app)
    return ours


def store(place, app=APP, sealer=SEALER, **options):
    """As a function has it."""
    return Store(lambda: sealer, Remote(lambda: connect(place, app)), **options)


def direct_store(place, sealer=SEALER):
    """As the provider has it."""
    return Store(lambda: sealer, location.backend(str(place), APP))


def file_of(root, key):
    """Where the folder `root` has the object `key` of the bucket b."""
    return root / APP.hex() / f"{SEALER.path(('object', 'b', *key.split('/')))}.object"


@contextmanager
def for_the_harness(place, keys=STORAGE_KEYS):
    """The host harness's options for the data at `place`. `keys` has the monitor's answers."""

    def relay(outer, *_):
        def pass_on(source, sink):
            while data := source.recv(1 << 16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

        with connect(place) as inner:
            (back := threading.Thread(target=pass_on, args=(inner, outer))).start()
            pass_on(outer, inner)
            back.join()

    with TemporaryDirectory() as folder:
        for name, answer in keys.items():
            with open(f"{folder}/{name}", "wb") as file:
                file.write(answer)
        with serving(ThreadingUnixStreamServer(f"{folder}/socket", relay)):
            yield ["--keys", folder, "--storage", f"{folder}/socket"]
