"""What has been deployed here: each app's releases, bundles and app files."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from wallet._errors import StaleApp, Unavailable, WalletError
from wallet._formats.messages import HOLDINGS, IO_FUNCTION
from wallet._formats.outlines import Release, Roster, pinned_by
from wallet._formats.routing import Route, route
from wallet.guest._entries import Function

MAX_BUNDLES = 8192
# All of them together. They are kept in memory.
MAX_BUNDLE_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2

Stages = tuple[list[Function], int, str | None]


@dataclass
class _App:
    # By their digests. The current one is the first that serves.
    serving: dict[bytes, Release] = field(default_factory=dict)
    staged: dict[bytes, Release] = field(default_factory=dict)
    files: dict[bytes, bytes] = field(default_factory=dict)
    roster: bytes = b""
    # By their ids.
    bundles: dict[bytes, tuple[bytes, Route]] = field(default_factory=dict)
    # By their identities. Where another process loaded the policy, by their names.
    functions: dict[bytes | str, Function] = field(default_factory=dict)

    # What `Catalog.stages` has found since those last changed, by its release, name and position.
    found: dict[tuple[bytes | None, str, int], Stages] = field(default_factory=dict)
    # The fewest requests in progress that a serving release allows.
    requests: int | None = None

    def releases(self) -> list[Release]:
        return [*self.serving.values(), *self.staged.values()]


class Catalog:
    """Its owner's lock guards it. It follows the monitor, which has the last word on all of this.

    A method that changes it gives the functions that are no longer needed.
    """

    def __init__(self) -> None:
        self._apps: dict[bytes, _App] = {}
        self._bundles = self._bundle_bytes = 0

    def note(self, order: Release | Roster, message: bytes) -> list[Function]:
        """Follows a provision or a roster that the monitor has taken."""
        app = self._apps.setdefault(order.app, _App())
        if isinstance(order, Release):
            app.staged = {d: r for d, r in app.staged.items() if r.staged_for >= order.staged_for}
            app.staged[order.digest] = order
        else:
            ready = {d: r for d, r in app.staged.items() if r.staged_for <= order.version}
            held = ready | app.serving
            app.serving = {d: held[d].reading(order.values) for d in order.releases if d in held}
            app.staged = {d: r for d, r in app.staged.items() if d not in ready}
            app.roster = message
        return self._settle(order.app)

    def unstage(self, id: bytes) -> list[Function]:
        self._app(id).staged.clear()
        return self._settle(id)

    def forget(self, id: bytes) -> list[Function]:
        self._app(id).serving.clear()
        return self.unstage(id)

    def add_bundle(self, bundle: bytes) -> list[Function]:
        head = route(bundle, "function bundle")
        if head.bundle is None:
            raise WalletError("this is a request, not a function's bundle")
        old, _ = self._app(head.app).bundles.get(head.bundle, (b"", None))
        if old == bundle:
            return []
        size = self._bundle_bytes + len(bundle) - len(old)
        if self._bundles + (not old) > MAX_BUNDLES or size > MAX_BUNDLE_BYTES:
            raise Unavailable(
                f"this node holds {MAX_BUNDLES} bundles, of {MAX_BUNDLE_BYTES >> 20} MiB in all: "
                "see `wallet retire` and `wallet up --memory`"
            )
        self._bundles, self._bundle_bytes = self._bundles + (not old), size
        app = self._apps.setdefault(head.app, _App())
        app.bundles[head.bundle] = bundle, head
        made: dict[bytes | str, Function] = {
            listed.identity: Function(bundle, head, release.share_zygote)
            for release in app.releases()
            if (listed := release.functions.get(head.name)) and listed.bundle == head.bundle
        }
        if not app.releases():
            made[head.name] = Function(bundle, head, share_zygote=False)
        replaced = [app.functions[key] for key in made if key in app.functions]
        app.functions |= made
        app.found.clear()
        return replaced

    def add_app_file(self, id: bytes, data: bytes) -> None:
        app, digest = self._app(id), pinned_by(data)
        if digest not in app.serving and digest not in app.staged:
            raise Unavailable("the app file's release is not on this node")
        app.files[digest] = data

    def app_file(self, id: bytes) -> bytes:
        app = self._app(id)
        if data := app.files.get(next(iter(app.serving), b"")):
            return data
        raise Unavailable("the app is not deployed here")

    def holdings(self, id: bytes) -> bytes:
        app = self._app(id)
        # What is only staged may never have had its import tried, so it is to be sent again.
        used = {each.bundle for r in app.serving.values() for each in r.functions.values()}
        return HOLDINGS.encode(
            roster=app.roster,
            app=app.files.get(next(iter(app.serving), b""), b""),
            releases=list(app.serving),
            bundles=[bundle for bundle in app.bundles if bundle in used],
        )

    def serving(self, id: bytes) -> list[Release]:
        return list(self._app(id).serving.values())

    def releases(self, id: bytes) -> list[Release]:
        """Those that serve, and then those that are staged."""
        return self._app(id).releases()

    def refuse_if_staged(self, id: bytes, policy: bytes) -> None:
        """Only a trial reaches such a release, although a caller may have its app file already."""
        app = self._app(id)
        if policy in app.staged and policy not in app.serving:
            raise Unavailable("the release does not serve here yet")

    def versions(self, function: Function) -> list[int]:
        """Those of the serving releases that have `function`."""
        app, name = self._app(function.head.app), function.head.name
        return [
            release.version
            for release in app.serving.values()
            if (listed := release.functions.get(name))
            and app.functions.get(listed.identity) is function
        ]

    def bundle_sizes(self, id: bytes) -> dict[bytes, int]:
        return {key: len(bundle) for key, (bundle, _) in self._app(id).bundles.items()}

    def functions(self) -> Iterator[Function]:
        return (function for app in self._apps.values() for function in app.functions.values())

    def most_requests(self, id: bytes) -> int | None:
        """How many of the app's requests may be in progress at once, if its policies are known."""
        return self._app(id).requests

    def stages(self, head: Route) -> Stages:
        """What can run here of a request: each function once, up to the first that is missing.

        Also gives the release's version, and the name of that missing function.
        """
        app, key = self._app(head.app), (head.policy, head.name, head.position)
        if found := app.found.get(key):
            return found
        found = self._find_stages(app, head)
        # Anyone can make up a head, and that must take no memory.
        if app.serving and found[0] and not head.position:
            app.found[key] = found
        return found

    @staticmethod
    def _find_stages(app: _App, head: Route) -> Stages:
        release = app.serving.get(head.policy or b"") or app.staged.get(head.policy or b"")
        if release is None and app.serving:
            raise StaleApp(
                "request refused: the release that it pins does not serve; get the current app file"
            )
        if release is None:
            function = app.functions.get(head.name)
            return ([function], 0, None) if function else ([], 0, head.name)

        def find(name: str) -> Function | None:
            listed = release.functions.get(name)
            return app.functions.get(listed.identity) if listed else None

        chain = release.chains.get(head.name)
        names = chain[head.position :] if chain else [head.name]
        here = list(takewhile(find, names))
        missing = None if here == names != [] else (*names, "a stage past its end")[len(here)]
        if any(release.functions[name].secrets for name in here):
            if not find(IO_FUNCTION):
                return [], release.version, IO_FUNCTION
            here.append(IO_FUNCTION)
        return list(filter(None, map(find, dict.fromkeys(here)))), release.version, missing

    def _app(self, id: bytes) -> _App:
        return self._apps.get(id) or _App()

    def _settle(self, id: bytes) -> list[Function]:
        """Keeps only what the app's releases list, with a function for each bundle."""
        app = self._app(id)
        app.found.clear()
        app.requests = min((each.requests for each in app.serving.values()), default=None)
        listed = {e.identity: (e, r) for r in app.releases() for e in r.functions.values()}
        for unused in app.bundles.keys() - {each.bundle for each, _ in listed.values()}:
            self._bundles -= 1
            self._bundle_bytes -= len(app.bundles.pop(unused)[0])
        app.files = {r.digest: app.files[r.digest] for r in app.releases() if r.digest in app.files}
        before, app.functions = app.functions, {}
        for identity, (each, release) in listed.items():
            if identity in before:
                app.functions[identity] = before.pop(identity)
            elif each.bundle in app.bundles:
                app.functions[identity] = Function(*app.bundles[each.bundle], release.share_zygote)
        if not listed:
            self._apps.pop(id, None)
        return list(before.values())
