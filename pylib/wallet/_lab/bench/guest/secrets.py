"""The same HTTPS request with a plain key and with a handle, in turns."""

from functools import partial
from typing import Any

from wallet._formats.messages import IO_FUNCTION
from wallet._lab.bench.guest.lab import Lab, expect, pinned

_USUAL = {"delay": 50, "requests": 1, "handshake": False}
_AT_ONCE = _USUAL | {"delay": 0}
_CASES = (_USUAL, _AT_ONCE, _USUAL | {"requests": 10}, _USUAL | {"handshake": True})


def measure(lab: Lab) -> dict[str, Any]:
    python, io = (lab.monitor.create_zygote(lab.image(name)) for name in ("plain", IO_FUNCTION))
    link = io.create_trustlet(lab.bundle(IO_FUNCTION))
    trustlets = {
        "plain": python.create_trustlet(lab.bundle("plain")),
        "handle": python.create_trustlet(lab.bundle("handle"), [link]),
    }

    def call(side: str, case: dict[str, int]) -> float:
        event = lab.plan["plain"]["event"] | case
        if side == "handle":
            del event["key"]
        seconds, status = lab.invoke(trustlets[side], side, event)
        expect(status, 200)
        return seconds

    cases = []
    with pinned({0}):
        for case in _CASES:
            seconds: dict[str, list[float]] = {side: [] for side in trustlets}
            for _ in range(
                lab.choose(201 if case is _USUAL else 41 if case["requests"] == 1 else 11, 2)
            ):
                for side in trustlets:
                    seconds[side].append(call(side, case))
            # The first round only warms up.
            seconds = {side: each[1:] for side, each in seconds.items()}
            cases.append({**case, "seconds": seconds})
        counts = {side: lab.counted(partial(call, side, _AT_ONCE)) for side in trustlets}
    python.delete()
    io.delete()
    return {"cases": cases, "counts": counts}
