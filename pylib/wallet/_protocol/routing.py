"""Reads the clear head of a bundle or request, so that a node can find the trustlet for it."""

from dataclasses import dataclass

from wallet._protocol.messages import BUNDLE, CALL, REQUEST
from wallet._protocol.records import unframe


@dataclass(frozen=True)
class Route:
    """What a head claims. Only the monitor can tell whether it is authentic."""

    app: bytes
    name: str
    # Of a bundle: the measurements.
    zygote: bytes | None = None
    function: bytes | None = None
    # Of a request: the policy digest, and the caller's timeout if it has one.
    policy: bytes | None = None
    timeout_ms: int | None = None


def route(message: bytes, what: str = "request") -> Route:
    """The route of `message`, of which the first 514 bytes are enough. A refusal names `what`."""
    head, _ = unframe(message, what)
    if BUNDLE.describes(head):
        return Route(**BUNDLE.decode(head, "function bundle"))
    keys = (CALL if CALL.describes(head) else REQUEST).decode(head, what)
    return Route(
        keys["app"], keys["name"], policy=keys["policy"], timeout_ms=keys["timeout"] or None
    )
