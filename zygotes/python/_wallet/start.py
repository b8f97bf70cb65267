"""Takes a function from its zygote to its first request: in the snapshot as far as that is safe."""

import os
from collections.abc import Callable
from typing import Any

from _wallet import entropy, environment, failures, handlers, importer, renewal, watch
from _wallet.api import hooks
from _wallet.handlers import Function
from _wallet.plan import STEPS, Plan


class Start:
    """The function in `folder`, which `warm_up` warms up, and how far it has come."""

    def __init__(self, folder: str, plan: Plan, warm_up: Callable[[Function], None]) -> None:
        self._folder, self._plan, self._warm_up = folder, plan, warm_up
        self._description: dict[str, Any] = {}
        # Only a reply is encrypted, so the cause of a failure waits here for a request.
        self.function: Function | str = ""

    def before_snapshot(self, device: int, preloaded: list[str]) -> list[entropy.Renewal]:
        """Take the plan's steps, and give what each copy must renew. Or start again with fewer."""
        try:
            self._description = handlers.describe(self._folder)
            if not self._plan.has_variables and (late := environment.install(self._description)):
                self._plan.has_variables = True
                self._plan.restart(device, late)
            if "secrets" in self._description:
                importer.standard("_wallet.handles").install(self._description["secrets"])
            self._take(range(self._plan.steps))
            renewals = renewal.prepare(device)
        except BaseException as error:
            self.function = failures.explain(error)
            return []
        vouched = self._description.get("snapshot_safe", [])
        faults = [(site, deed) for site, deed in watch.faults() if not site.is_among(vouched)]
        if faults and self._plan.leave_out(faults, preloaded):
            self._plan.restart(device)
        watch.is_on = False
        for notice in self._plan.notices.values():
            os.write(2, f"[wallet: {notice}]\n".encode(errors="backslashreplace"))
        return renewals

    @property
    def is_unfinished(self) -> bool:
        has_failed = isinstance(self.function, str) and self.function
        return self._plan.steps < len(STEPS) and not has_failed

    def finish(self) -> None:
        """Take the steps that are left to each request."""
        try:
            self._take(range(self._plan.steps, len(STEPS)))
        except BaseException as error:
            self.function = failures.explain(error)

    def _take(self, steps: range) -> None:
        for step in steps:
            watch.part = STEPS[step]
            if isinstance(self.function, str):
                self._import()
            elif step == 1:
                if not self._plan.reached:
                    self._warm_up(self.function)
            else:
                hooks._run_before()

    def _import(self) -> None:
        # A guessed preload only saves time, but a function may count on one that it has listed.
        for name in self._plan.unloaded:
            if not name.endswith("?"):
                importer.standard(name)
        self.function = handlers.load(self._folder, self._description)
