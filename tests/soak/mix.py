"""The soak's requests, each with its one right answer. Runs in the guest and on the host."""

import zlib
from collections import Counter

from wallet import FunctionError


def echo(client, rng, do="echo", receipt=False, length=0):
    event = {"do": do, "token": rng.randbytes(8).hex(), "data": rng.randbytes(length)}
    assert client.invoke("mixed", event, receipt=receipt).value == {**event, "left": []}


def failure(client, rng, do, cause, timeout=None):
    token = rng.randbytes(8).hex()
    try:
        result = client.invoke("mixed", {"do": do, "token": token}, timeout, receipt=False)
    except FunctionError as error:
        assert (cause or token) in str(error), error
    else:
        raise AssertionError(f"{do} returned {result.value}")


def chain(client, rng):
    event = {"length": rng.randrange(1, 40_000), "byte": rng.randrange(256)}
    expected = zlib.crc32(bytes([event["byte"]]) * event["length"])
    assert client.invoke("diamond", event, receipt=False).value == [expected] * 2


def script(client, rng):
    token = rng.randbytes(8).hex()
    assert client.invoke("script", token, receipt=False).value == [token, 1]


# Each kind's share in 10,000.
KINDS = {
    "echo": (8300, echo),
    "large": (100, lambda client, rng: echo(client, rng, length=rng.randrange(200_000))),
    "receipt": (50, lambda client, rng: echo(client, rng, receipt=True)),
    "litter": (200, lambda client, rng: echo(client, rng, "litter")),
    "sleep": (200, lambda client, rng: echo(client, rng, "sleep")),
    "fork": (50, lambda client, rng: echo(client, rng, "fork")),
    "raise": (100, lambda client, rng: failure(client, rng, "raise", None)),
    "crash": (300, lambda client, rng: failure(client, rng, "crash", "SIGSEGV")),
    "spin": (50, lambda client, rng: failure(client, rng, "spin", "deadline", 0.03)),
    "hoard": (5, lambda client, rng: failure(client, rng, "hoard", "memory limit")),
    "chain": (200, chain),
    "script": (100, script),
    "state": (345, None),
}


def call(client, rng, count):
    """Makes `count` requests on the client's channel, and counts them by kind."""
    kinds = rng.choices(list(KINDS), [share for share, _ in KINDS.values()], k=count)
    tokens = []
    for kind in kinds:
        if kind == "state":
            tokens.append(rng.randbytes(8))
            counted = client.invoke("counter", tokens[-1], receipt=False).value
            assert counted == [len(tokens), tokens[0]]
        else:
            KINDS[kind][1](client, rng)
    return Counter(kinds)
