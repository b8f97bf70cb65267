"""Reads what is in clear in a message, so that a node can find the trustlet for it."""

import hashlib
from dataclasses import dataclass, field

from wallet._formats.messages import (
    BUNDLE,
    CALL,
    INTERMEDIATE,
    POLICY,
    PROVISION,
    REQUEST,
    WITHDRAWAL,
)
from wallet._formats.records import Refused, decode_exact, unframe


@dataclass(frozen=True)
class Route:
    """What a head claims. Only the monitor can tell whether it is authentic."""

    app: bytes
    # A function's or a chain's.
    name: str
    # Of a bundle: the measurements.
    zygote: bytes | None = None
    function: bytes | None = None
    # Of a request: the policy digest, and the caller's timeout if it has one.
    policy: bytes | None = None
    timeout_ms: int | None = None
    # The next stage to run. Only an intermediate's is above 0.
    position: int = 0
    # Of a call.
    channel: bytes | None = None


def route(message: bytes, what: str = "request") -> Route:
    """The route of `message`, of which the first 514 bytes are enough. A refusal names `what`."""
    head, _ = unframe(message, what)
    if BUNDLE.describes(head):
        keys = BUNDLE.decode(head, "function bundle")
        return Route(keys["app"], keys["name"], keys["zygote"], keys["function"])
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


@dataclass(frozen=True)
class Outline:
    """What a node needs to know of a provision or a withdrawal."""

    app: bytes
    version: int
    # Each one's measurements of zygote and code. A withdrawal has None.
    functions: dict[str, tuple[bytes, bytes]] | None = None
    # The function of each stage of each chain.
    chains: dict[str, list[str]] = field(default_factory=dict)
    # The functions that need the I/O trustlet.
    with_secrets: frozenset[str] = frozenset()


def outline(message: bytes) -> Outline:
    """Nothing is verified here, so it counts only once the monitor has taken `message`."""
    what = "policy"
    match decode_exact(message[1:], what):
        case [_, _, bytes(record), _] if WITHDRAWAL.describes(record):
            keys = WITHDRAWAL.decode(record, what)
            return Outline(hashlib.sha384(keys["signer"]).digest(), keys["version"])
        case [_, _, bytes(record), _]:
            policy = POLICY.decode(PROVISION.decode(record, what)["policy"], what)
        case _:
            raise Refused(what, "it is not a signed record")
    names = [function["name"] for function in policy["functions"]]
    places = (stage["function"] for chain in policy["chains"] for stage in chain["stages"])
    if any(place >= len(names) for place in places):
        raise Refused(what, "a chain names a function that the policy does not have")
    return Outline(
        hashlib.sha384(policy["signer"]).digest(),
        policy["version"],
        {each["name"]: (each["zygote"], each["function"]) for each in policy["functions"]},
        {
            chain["name"]: [names[stage["function"]] for stage in chain["stages"]]
            for chain in policy["chains"]
        },
        frozenset(function["name"] for function in policy["functions"] if function["secrets"]),
    )
