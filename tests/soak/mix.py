"""The soak's requests, each with its one right answer."""

import zlib
from typing import Any, NamedTuple

import pytest
from wallet import FunctionError

# Each kind's share in 10,000.
SHARES = {
    "echo": 9300,
    "state": 200,
    "receipt": 20,
    "large": 20,
    "litter": 50,
    "sleep": 50,
    "fork": 20,
    "chain": 100,
    "script": 40,
    "raise": 20,
    "crash": 150,
    "spin": 29,
    "hoard": 1,
}
CAUSES = {"crash": "SIGSEGV", "spin": "deadline", "hoard": "memory limit"}


class Case(NamedTuple):
    kind: str
    name: str
    event: Any
    value: Any = None
    cause: str | None = None

    @property
    def options(self):
        return {"timeout": 0.03 if self.kind == "spin" else None, "receipt": self.kind == "receipt"}

    def check(self, get_result):
        if self.cause is None:
            assert get_result().value == self.value, self.kind
        else:
            with pytest.raises(FunctionError, match=self.cause):
                get_result()


def draw(rng, count):
    """`count` cases, for one channel and in this order."""
    kept = []
    for kind in rng.choices(list(SHARES), list(SHARES.values()), k=count):
        token = rng.randbytes(8).hex()
        event = {"do": kind, "token": token}
        if kind == "state":
            kept.append(token)
            yield Case(kind, "counter", token, [len(kept), kept[0]])
        elif kind == "script":
            yield Case(kind, "script", token, [token, 1])
        elif kind == "chain":
            event = {"length": rng.randrange(1, 40_000), "byte": rng.randrange(256)}
            crc = zlib.crc32(bytes([event["byte"]]) * event["length"])
            yield Case(kind, "diamond", event, [crc, crc])
        elif kind == "raise" or kind in CAUSES:
            yield Case(kind, "mixed", event, cause=CAUSES.get(kind, token))
        else:
            if kind == "large":
                event["data"] = rng.randbytes(rng.randrange(200_000))
            yield Case(kind, "mixed", event, {**event, "left": []})
