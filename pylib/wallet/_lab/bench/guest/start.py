"""Starts of an empty function: a new VM, a new zygote, a new function (Figures 1a and 8b)."""

from collections import defaultdict
from typing import Any

from wallet._errors import WalletError
from wallet._lab.bench.guest import starts
from wallet._lab.bench.guest.lab import Lab, pinned


def measure(lab: Lab) -> dict[str, Any]:
    samples = defaultdict(list)
    for _ in range(lab.choose(3, 1)):
        if isinstance(cvm := lab.host.ask("cvm"), str):
            raise WalletError(cvm)
        samples["cvm"].append(cvm)
        lab.monitor.trim()
        with starts.cold(lab, "empty") as (phases, zygote):
            samples["cold"].append(phases)
            for _ in range(lab.choose(10, 3)):
                samples["lukewarm"].append(starts.lukewarm(lab, zygote, "empty"))
        # The pool now has all the memory that a start takes (section 7.3.1).
        with starts.cold(lab, "empty") as (phases, _):
            samples["preallocated"].append(phases)
        lab.monitor.trim()
        with pinned([0]), starts.cold(lab, "empty") as (phases, _):
            samples["one_vcpu"].append(phases)
    return samples
