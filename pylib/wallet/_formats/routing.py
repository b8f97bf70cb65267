"""Reads what is in clear in a message, so that a node can find the trustlet for it."""

import hashlib
from dataclasses import dataclass

import cbor2

from wallet._formats.messages import BUNDLE, CALL, INTERMEDIATE, REQUEST
from wallet._formats.records import MAX_HEAD, unframe

# In a call's head, this key follows all that makes its route. A caller's next call starts the same.
_SEQUENCE = cbor2.dumps("sequence")
_MOST_KNOWN = 1024


@dataclass(frozen=True)
class Route:
    """What a head claims. Only the monitor can tell whether it is authentic."""

    app: bytes
    # A function's or a chain's.
    name: str
    # Of a bundle: the measurements, and its `bundle_id`.
    zygote: bytes | None = None
    function: bytes | None = None
    bundle: bytes | None = None
    # Of a request: the policy digest, and the caller's timeout if it has one.
    policy: bytes | None = None
    timeout_ms: int | None = None
    # The next stage to run. Only an intermediate's is above 0.
    position: int = 0
    # Of a call.
    channel: bytes | None = None


# The routes of recent calls, by their bytes up to that key.
_known: dict[bytes, Route] = {}


def route(message: bytes, what: str = "request") -> Route:
    """The route of `message`, of which the first 514 bytes are enough. A refusal names `what`."""
    end = 2 + min(int.from_bytes(message[:2]), MAX_HEAD)
    start, _, _ = bytes(message[:end]).rpartition(_SEQUENCE)
    if known := _known.get(start):
        return known
    found = _read(unframe(message, what)[0], what)
    if found.channel:
        if len(_known) >= _MOST_KNOWN:
            _known.clear()
        _known[start] = found
    return found


def _read(head: bytes, what: str) -> Route:
    if BUNDLE.describes(head):
        keys = BUNDLE.decode(head, "function bundle")
        stage = keys["name"], keys["zygote"], keys["function"]
        return Route(keys["app"], *stage, bundle_id(keys["key"], *stage))
    kind = next((kind for kind in (CALL, INTERMEDIATE) if kind.describes(head)), REQUEST)
    keys = kind.decode(head, what)
    return Route(
        keys["app"],
        keys["name"],
        policy=keys["policy"],
        timeout_ms=keys["timeout"] or None,
        position=keys.get("position", 0),
        channel=keys.get("channel"),
    )


def is_intermediate(answer: bytes) -> bool:
    """Whether a node's `answer` is for the node that has a chain's next stage, and not a reply."""
    return INTERMEDIATE.describes(bytes(answer[2:64]))


def bundle_id(key: bytes, name: str, zygote: bytes, function: bytes) -> bytes:
    """Equal for the bundles that can stand in for each other. `key` is the app key's hash."""
    return hashlib.sha384(key + zygote + function + name.encode()).digest()
