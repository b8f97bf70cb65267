"""Bounds the requests that are under way, and ends them gracefully."""

import threading

from wallet._agent.server import MAX_CONNECTIONS
from wallet._errors import Busy, Unavailable
from wallet._formats.api import DRAINING, Tenant

# Fewer than a port has connections, so that the node can still refuse, and serve its other routes.
MAX_ADMITTED = MAX_CONNECTIONS - 8
# The last of those places are for apps that have only a few requests under way.
RESERVED, FEW = 24, 8
MAX_PER_APP = MAX_ADMITTED - RESERVED


class Admission:
    """Counts requests by app and by tenant. The scheduler decides when each runs."""

    def __init__(self) -> None:
        self.draining = False
        self.unfinished = 0
        self._lock = threading.Lock()
        self._counts: dict[bytes | str, int] = {}  # by an app's id, or a tenant's name

    def enter(self, app: bytes, tenant: Tenant | None) -> None:
        """Admit a request to `app`, which is `tenant`'s. Unless this raises, call `leave`."""
        with self._lock:
            self.refuse_if_draining()
            self.refuse_if_full(app, tenant)
            self._count(app, tenant, 1)

    def leave(self, app: bytes, tenant: Tenant | None) -> None:
        with self._lock:
            self._count(app, tenant, -1)

    def drain(self) -> int:
        """Admit no more, and give the number of requests that have yet to finish."""
        with self._lock:
            self.draining = True
            return self.unfinished

    def refuse_if_full(self, app: bytes, tenant: Tenant | None) -> None:
        if (own := self._counts.get(app, 0)) >= MAX_PER_APP:
            raise Busy(f"the app is busy: {MAX_PER_APP} of its requests are under way")
        if tenant and self._counts.get(tenant.name, 0) >= tenant.requests:
            raise Busy(f"the app is busy: its quota is {tenant.requests} requests at once")
        if self.unfinished >= MAX_ADMITTED - (RESERVED if own >= FEW else 0):
            raise Busy(f"the node is busy: {self.unfinished} requests are under way")

    def refuse_if_draining(self) -> None:
        if self.draining:
            raise Unavailable(DRAINING)

    def _count(self, app: bytes, tenant: Tenant | None, step: int) -> None:
        self.unfinished += step
        for key in (app, tenant.name) if tenant else (app,):
            if count := self._counts.pop(key, 0) + step:
                self._counts[key] = count
