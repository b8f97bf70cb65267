"""Decides what a function's snapshot may hold, and leaves the rest to each request.

A process cannot take back what it has done. So the bootstrap does all, looks for faults, and if
there are any has the LibOS start it again with a plan that leaves their parts out.
"""

import json
import os
from collections.abc import Sequence
from typing import NoReturn

from _wallet import importer
from _wallet.watch import Site

# What follows the preload, in order. Once a step is left to each request, so are the later ones.
STEPS = ("the import", "the warm-up", "the hooks before the snapshot")
_MAX_NOTICES = 20
_REACHED = (
    "the import connects to {}, and no snapshot may hold a connection or what came over one. So "
    "each request repeats the import, which a deploy cannot check, and there is no warm-up. To "
    "spare that time, connect in the handler or in a hook after the restore"
)


class Plan:
    """Which modules are not to be preloaded, how many `STEPS` go into the snapshot, and why."""

    def __init__(self, devices: str) -> None:
        self.has_variables = False
        self.unloaded: list[str] = []
        self.steps = len(STEPS)
        # By the place that they blame.
        self.notices: dict[str, str] = {}
        vars(self).update(json.loads(importer.read_made(f"{devices}/restarted") or b"{}"))
        # What the last start has tried to connect to. Only a request may do that.
        self.reached = importer.read_made(f"{devices}/reached").decode()
        if self.reached:
            self.steps = 0
            self.notices = {"": _REACHED.format(self.reached)}

    def leave_out(self, faults: list[tuple[Site, str]], preloaded: list[str]) -> bool:
        """Drop each part that has one of the `faults`. Says whether there was any left to drop."""
        before = len(self.unloaded), self.steps
        modules = [name for name in preloaded if any(site.part == name for site, _ in faults)]
        # Any of the later ones may import what was dropped, and each try is a whole start.
        is_second_try = modules and self.unloaded
        self.unloaded += preloaded[preloaded.index(modules[0]) :] if is_second_try else modules
        for site, deed in faults:
            if site.part in STEPS:
                self.steps = min(self.steps, STEPS.index(site.part))
                outcome = f"each request repeats {site.part}"
            else:
                outcome = f"{site.part.removesuffix('?')} is not preloaded"
            if site.place in self.notices or len(self.notices) < _MAX_NOTICES:
                self.notices[site.place] = _notice(site, deed, outcome)
        return (len(self.unloaded), self.steps) != before

    def restart(self, device: int, variables: Sequence[str] = ()) -> NoReturn:
        """`variables`, each as NAME=value, hold for all later starts."""
        os.write(device, "\0".join([f"r{json.dumps(vars(self))}", *variables]).encode())
        raise AssertionError("the LibOS has not ended this process")


def _notice(site: Site, deed: str, outcome: str) -> str:
    inner = next((frame.place for frame in site.stack if not frame.is_standard), site.place)
    who = "Code at an unknown line" if site.place == "*" else site.place
    within = "" if inner == site.place else f" (in {inner})"
    return (
        f"{who} {deed}{within}, so {outcome}. If all requests may share what it has made, "
        f'add "{site.place}" to the function\'s `snapshot_safe` in wallet.toml'
    )
