"""What the bootstrap does in another way when it runs on Gramine (docs/gramine.md)."""

import os

is_on = os.access("/etc/wallet/gramine.manifest", os.F_OK)
# Gramine keeps Unix sockets to itself, so this stands for /dev/wallet/storage.
STORAGE = ("127.0.0.54", 1)

_PAGE = 4096


def write(device: int, parts: tuple[bytes, bytes | memoryview]) -> None:
    """In place of a `writev` to the request device, which Gramine would split into two writes."""
    verb, data = parts
    if len(data) < _PAGE:
        os.write(device, verb + data)
    else:
        os.write(device, b"+" + verb)
        os.write(device, data)
