"""The node's registry service, on the host: it pulls an image onto the shelf when the guest asks.

QEMU starts one for each question, with the guest's stream as standard input and output. So the
guest needs no route out, can name nothing but a measurement, and spends no memory on the image.
"""

import json
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

from wallet._errors import Unavailable, WalletError
from wallet._formats import api
from wallet._node import registry, shelf

_QUESTION = re.compile(rb"(FIND|PULL) ([0-9a-f]{96})\n")
_MAX_QUESTION = 128


def answer(question: bytes, location: str, url: str, folder: Path) -> bytes:
    """One line of JSON, for the node at `url` whose state is in `folder`."""
    try:
        found = _serve(question, location, url, folder)
    except WalletError as error:
        kind = next(name for name, kind, _ in api.ERRORS if isinstance(error, kind))
        found = {"error": kind, "message": str(error)}
    return json.dumps(found).encode() + b"\n"


def _serve(question: bytes, location: str, url: str, folder: Path) -> dict[str, Any]:
    if not (match := _QUESTION.fullmatch(question)):
        raise WalletError("the registry service takes FIND or PULL, and a measurement")
    measurement = bytes.fromhex(match[2].decode())
    if match[1] == b"FIND":
        registry.find(location, measurement)
        return {"found": True}
    try:
        # Checked whole first, since a place on the shelf is never given back.
        with tempfile.TemporaryFile(dir=folder) as image, shelf.LocalNode(url, folder) as node:
            registry.fetch(location, measurement, image)
            image.seek(0)
            part = node.shelve(image)
    except OSError as error:
        raise Unavailable(f"the node's host cannot keep the image: {error.strerror}") from error
    return {"offset": part.start, "length": len(part)}


if __name__ == "__main__":
    location, url, folder = sys.argv[1:]
    question = sys.stdin.buffer.readline(_MAX_QUESTION)
    sys.stdout.buffer.write(answer(question, location, url, Path(folder)))
