"""Who may deploy, whose each app is, how much they hold, and whether an app is ready.

This shares the node out among tenants. It is the monitor that keeps them apart.
"""

import hashlib
import hmac
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import methodcaller
from typing import Any

from wallet._agent.inflow import HttpError
from wallet._agent.server import Access
from wallet._errors import Unavailable, VerificationError
from wallet._formats.api import MAX_BUNDLE, Tenant
from wallet._formats.outlines import Release, Roster, outline
from wallet._formats.routing import Route, route
from wallet.guest import MAX_BUNDLE_BYTES, Monitor

# Whatever the quota, as all share that store.
MAX_TENANT_BUNDLE_BYTES = max(MAX_BUNDLE_BYTES // 2, MAX_BUNDLE)


class Deployments:
    """`closed` is whether deploying needs a token on loopback too."""

    def __init__(self, monitor: Monitor, operator_digest: bytes, closed: bool) -> None:
        self._monitor = monitor
        self._scheduler = monitor.scheduler
        self._operator_digest = operator_digest
        self._closed = closed
        self._tenants: dict[str, Tenant] = {}
        self._lock = threading.Lock()  # from the check of a quota until the change is made
        self._owners: dict[bytes, str] = {}  # the operator's name is empty
        self._images: dict[bytes, tuple[str, int]] = {}  # who uploaded each, and its size
        self._uploading: dict[object, tuple[str, int]] = {}

    def set_tenants(self, tenants: Iterable[Tenant]) -> None:
        """From now on only these, and the operator, may deploy. Others' apps are served no more."""
        with self._lock:
            self._tenants = {tenant.name: tenant for tenant in tenants}
            self._closed = True
            for app in [
                app for app, name in self._owners.items() if name and name not in self._tenants
            ]:
                self._scheduler.change(methodcaller("forget", app))
                del self._owners[app]

    def authorise(self, access: Access, token: str, public: bool) -> Tenant | None:
        digest = hashlib.sha256(token.encode()).digest()
        # The operator's token is root in the guest, so it has no use on the network.
        if not public and hmac.compare_digest(digest, self._operator_digest):
            return None
        if access == "operator":
            raise HttpError(401, "this route needs the node's token")
        for tenant in self._tenants.values():
            if hmac.compare_digest(digest.hex(), tenant.token_digest):
                return tenant
        if public or self._closed:
            raise HttpError(
                401,
                "deploying here needs a tenant's token in WALLET_TOKEN: "
                "the operator makes one with `wallet tenant add`",
            )
        return None

    def owner(self, app: bytes) -> Tenant | None:
        return self._tenants.get(self._owners.get(app, ""))

    def is_own(self, app: bytes, tenant: Tenant | None) -> bool:
        """Refuses a tenant what is another's or the operator's. False for an app that is nobody's.

        Any tenant may deploy such an app, but what the node has of it is not theirs until then.
        """
        if tenant and self._owners.get(app, tenant.name) != tenant.name:
            raise HttpError(403, "another tenant, or the operator, deployed this app")
        return not tenant or app in self._owners

    def load_policy(self, message: bytes, tenant: Tenant | None) -> bytes:
        """The monitor's acknowledgement. Bundles that the message rules out are dropped."""
        try:
            order = outline(message)
        except VerificationError:
            if tenant:
                raise
            return self._monitor.load_policy(message)  # which names the fault
        with self._lock:
            if tenant:
                self._check_order(order, tenant)
            acknowledgement = self._monitor.load_policy(message)
            self._owners[order.app] = tenant.name if tenant else self._owners.get(order.app, "")
        return acknowledgement

    def add_function(self, bundle: bytes, tenant: Tenant | None) -> None:
        with self._lock:
            if tenant:
                head = route(bundle, "function bundle")
                if self._owners.get(head.app) != tenant.name:
                    raise HttpError(403, f"the bundle's app is not one that {tenant.name} deployed")
                with self._scheduler.catalog() as catalog:
                    releases, sizes = catalog.releases(head.app), catalog.bundle_sizes(head.app)
                listed = [r.functions[head.name] for r in releases if head.name in r.functions]
                if not listed:
                    raise HttpError(403, f"the app's policy does not name {head.name}")
                if all(each.bundle != head.bundle for each in listed):
                    raise HttpError(
                        403, f"the app's policy has another zygote or code for {head.name}"
                    )
                growth = len(bundle) - sizes.get(head.bundle or b"", 0)
                check_quota(tenant, "size", self._use(tenant)["size"] + growth)
                if self._bundle_bytes(self._apps(tenant)) + growth > MAX_TENANT_BUNDLE_BYTES:
                    most = MAX_TENANT_BUNDLE_BYTES >> 20
                    raise HttpError(403, f"a tenant's bundles take at most {most} MiB of this node")
            self._monitor.add_function(bundle)

    @contextmanager
    def uploading(self, measurement: bytes, size: int, tenant: Tenant | None) -> Iterator[None]:
        """Count an image against the quota while it arrives, and then while the node keeps it."""
        if tenant is None:
            yield
            return
        with self._lock:
            if self._use(tenant)["size"] + size > tenant.size:
                # Only its own: another tenant may be between an image and its bundles.
                own = {m for m, (name, _) in self._images.items() if name == tenant.name}
                self._scheduler.drop_unused_zygotes(own.__contains__)
            check_quota(tenant, "size", self._use(tenant)["size"] + size)
            self._uploading[upload := object()] = (tenant.name, size)
            new = not self._scheduler.has_zygote(measurement)
        try:
            yield
            with self._lock:
                if new:
                    self._images[measurement] = (tenant.name, size)
        finally:
            with self._lock:
                del self._uploading[upload]

    def ready(self, app: bytes, names: Sequence[str]) -> int:
        """The version of the current release, if the functions `names`, or else all, can start."""
        with self._scheduler.catalog() as catalog:
            if not (serving := catalog.serving(app)):
                raise Unavailable("the app is not deployed here")
        heads = (
            Route(app, name, policy=serving[0].digest) for name in names or serving[0].functions
        )
        if lacking := dict.fromkeys(filter(None, map(self._scheduler.lacking, heads))):
            raise Unavailable(f"the node lacks the bundle or the zygote of {', '.join(lacking)}")
        return serving[0].version

    def describe_tenants(self) -> list[dict[str, Any]]:
        with self._lock:
            return [
                {"name": tenant.name, "quota": tenant.quota, "use": self._use(tenant)}
                for tenant in self._tenants.values()
            ]

    def _check_order(self, order: Release | Roster, tenant: Tenant) -> None:
        if tenant.name not in self._tenants:
            raise HttpError(401, f"the tenant {tenant.name} has been removed")
        self.is_own(order.app, tenant)
        if isinstance(order, Roster) and order.app in self._owners:
            return  # it adds nothing to what the tenant holds
        # A withdrawn app counts too, since the monitor remembers it.
        others = [app for app in self._apps(tenant) if app != order.app]
        check_quota(tenant, "apps", len(others) + 1)
        own = len(order.functions) if isinstance(order, Release) else 0
        check_quota(tenant, "functions", self._functions(others) + own)

    def _functions(self, apps: Iterable[bytes]) -> int:
        """Each app counts for its largest release."""
        with self._scheduler.catalog() as catalog:
            return sum(
                max((len(r.functions) for r in catalog.releases(a)), default=0) for a in apps
            )

    def _apps(self, tenant: Tenant) -> list[bytes]:
        return [app for app, name in self._owners.items() if name == tenant.name]

    def _use(self, tenant: Tenant) -> dict[str, int]:
        apps = self._apps(tenant)
        self._images = {m: use for m, use in self._images.items() if self._scheduler.has_zygote(m)}
        images = (*self._images.values(), *self._uploading.values())
        return {
            "apps": len(apps),
            "functions": self._functions(apps),
            "size": sum(size for name, size in images if name == tenant.name)
            + self._bundle_bytes(apps),
        }

    def _bundle_bytes(self, apps: Iterable[bytes]) -> int:
        with self._scheduler.catalog() as catalog:
            return sum(sum(catalog.bundle_sizes(app).values()) for app in apps)


def check_quota(tenant: Tenant, what: str, wanted: int) -> None:
    if wanted > (limit := tenant.quota[what]):
        unit = "bytes of bundles and images" if what == "size" else what
        raise HttpError(
            403, f"that makes {wanted} {unit}, and the quota of {tenant.name} is {limit}"
        )
