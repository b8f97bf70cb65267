"""Handlers that try the runtime from inside. node/cases.js has their twins."""

import ctypes
import os
import random
import socket
import subprocess
import threading
import time
import zlib

from wallet import objects, state

seen = []
kept = {}
print("imported")


def handler(event):
    name, *arguments = event
    return globals()[name](*arguments)


def attempt(action):
    try:
        return action()
    except Exception as error:
        return f"refused: {error}"


at_import = [attempt(lambda: objects.create(1)), attempt(lambda: state.seal(b""))]


def imported():
    return at_import


def filled(length):
    id = objects.create(length)
    objects.get(id)[:] = (bytes(range(251)) * (length // 251 + 1))[:length]
    return id


def make(length):
    return objects.get(filled(length))


def make_large(mebibytes):
    view = objects.get(objects.create(mebibytes << 20))
    view[::4096] = b"\1" * (mebibytes << 8)
    return view


def allocate(length):
    return len(b"x" * length)


def relay(event):
    return event


def count_pages(view):
    return sum(view[::4096])


def describe(*inputs):
    return [[objects.input(n)[1], zlib.adler32(each)] for n, each in enumerate(inputs, 1)]


def hand_on(_):
    objects.output(objects.input(1)[0])


def parts(view):
    return {"whole": view, "part": view[1:3]}


def write_to(view):
    view[0] = 1


def scribble(length):
    id = filled(length)
    view = objects.get(id)
    array = (ctypes.c_char * length).from_buffer(objects.get(id))  # as numpy would hold it
    kept["array"] = array
    objects.output(id)
    ctypes.memset(array, 0xFF, length)
    assert "released" in attempt(lambda: view[0])


def misuse():
    id = objects.create(1)
    print(attempt(lambda: objects.get(id + 1)))
    print(attempt(lambda: objects.create(-1)))
    print(attempt(lambda: objects.create((64 << 20) + 1)))
    print(attempt(lambda: objects.create(1.5)))
    print(attempt(lambda: objects.input(1)))
    print(attempt(lambda: objects.input(0)))
    objects.output(id)
    print(attempt(lambda: objects.get(id)))
    print(attempt(lambda: objects.output(objects.create(1))))
    return 1


def remember(value):
    print(value)
    seen.append(value)
    if value == "fail":
        raise ValueError("as asked")
    return [seen, random.random(), time.time()]


def reuse_object():
    earlier, kept["id"] = kept.get("id"), objects.create(1)
    return attempt(lambda: len(objects.get(earlier)))


def reuse_socket(port):
    if "socket" in kept:
        print(attempt(lambda: kept["socket"].recv(1)))
    kept["socket"] = socket.create_connection(("harness.test", port))


def store(value):
    from nosql import nosql

    seen.append(value)
    nosql().insert("table", ("a", 1), ("b", 2), {"seen": seen})
    return nosql().get("table", ("a", 1), ("b", 2))["seen"]


def has_child():
    try:
        return os.waitpid(-1, os.WNOHANG) == (0, 0)
    except ChildProcessError:
        return False


def litter():
    """Tells what there is, and leaves one more of each."""
    found = {
        "memory": len(seen),
        "threads": threading.active_count(),
        # Gramine's /proc lists no child.
        "processes": [sum(name.isdigit() for name in os.listdir("/proc")), has_child()],
        "files": os.listdir("/tmp"),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "listening": socket.socket().connect_ex(("127.0.0.1", 5000)) == 0,
    }
    seen.append(socket.create_server(("127.0.0.1", 5000 + len(seen))))
    threading.Thread(target=time.sleep, args=[999], daemon=True).start()
    seen.append(subprocess.Popen(["sleep", "999"]))
    os.mkdir(f"/tmp/{len(seen)}")
    return found


def seal(data, bind):
    return state.seal(data, bind)


def unseal(sealed, bind):
    return state.unseal(sealed, bind)
