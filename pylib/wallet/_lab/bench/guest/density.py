"""Many trustlets of one function: what each costs when parked, and whether latency suffers."""

from typing import Any

from wallet._lab.bench.guest.lab import Lab, expect, pinned, timed
from wallet.guest import Trustlet


def measure(lab: Lab) -> dict[str, Any]:
    levels = {}
    with lab.snapshot("empty") as snapshot, pinned({0}):
        hot = snapshot.create_trustlet()
        lab.invoke(hot, "empty")  # loads the last chunks of the zygote, which all then share
        hot.park()
        unused = lab.used()
        trustlets: list[Trustlet] = []
        for level in lab.choose((100, 1000, 10_000), (4, 8)):
            creation = []
            while len(trustlets) < level:
                seconds, trustlet = timed(snapshot.create_trustlet)
                expect(lab.invoke(trustlet, "empty")[1], None)
                trustlet.park()
                creation.append(seconds)
                trustlets.append(trustlet)
            parked = lab.used()
            wake = []
            for trustlet in trustlets[:: max(1, level // 25)]:
                wake.append(lab.invoke(trustlet, "empty")[0])
                trustlet.park()
            warm = [lab.invoke(hot, "empty")[0] for _ in range(len(wake) + 2)]
            levels[str(level)] = {
                "parked": (parked - unused) / level,
                "hot": lab.used() - parked,
                "creation": creation[-25:],
                "wake": wake,
                "warm": warm[2:],
            }
            hot.park()
    return levels
