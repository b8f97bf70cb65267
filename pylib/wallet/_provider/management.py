"""Changes to a deployed app that need no build: revoking, retiring and rolling back."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from wallet._client.app import App, Epochs, issue
from wallet._errors import Unavailable, WalletError
from wallet._formats.policy import Policy
from wallet._provider.estate import Estate
from wallet._provider.journal import Journal
from wallet._provider.keys import Standing
from wallet._provider.sites import Site
from wallet._provider.switch import Switch, Wish, exposure
from wallet._system.home import home
from wallet._system.progress import note


@dataclass(frozen=True)
class Release:
    version: int
    # "current", "serving" or "retired".
    state: str
    # The nodes that say that they serve it.
    nodes: list[str]
    # None if its files are not on this machine, so that there is no rolling back to it.
    policy: Policy | None


class Management:
    """A deployed app on some nodes. `Provider.manage` makes it.

    A change is saved and sent to each node that answers. It raises unless all acknowledge it.
    """

    def __init__(self, estate: Estate, sites: Sequence[Site]) -> None:
        self._estate, self._sites = estate, sites
        self.app_file, self.nodes = estate.app_file, [site.name for site in sites]
        self.failures: dict[str, WalletError] = {}
        self._each(Site.survey)
        self._apps = estate.apps(sites)
        if not self._apps:
            raise WalletError(f"{estate.app_file} is missing, and no node has the app's file")

    def releases(self) -> list[Release]:
        """Those that serve, the current one first, and then the retired ones that are kept."""
        kept = {policy.digest: policy for policy in self._estate.history.policies()}
        listed = {each.digest: each.version for each in self._estate.keys.standing.lineup.releases}
        failed = self._estate.history.has_failed
        versions = listed | {d: policy.version for d, policy in kept.items() if not failed(d)}
        return [
            Release(
                version,
                "retired" if digest not in listed else "serving" if place else "current",
                [site.name for site in self._sites if digest in site.serving],
                kept.get(digest),
            )
            for place, (digest, version) in enumerate(versions.items())
        ]

    def revoke(self, caller: str) -> None:
        """Ends the credentials of that name, or the one with that id, for all releases."""
        keys = self._estate.keys
        ids = [each.id for each in keys.callers() if each.name == caller]
        if not ids and not re.fullmatch("[0-9a-f]{32}", caller):
            raise WalletError(
                f"the key file has no caller {caller!r:.80}: see `wallet caller list`. For one "
                "that another copy of the file added, give its id, which `wallet app usage` shows"
            )
        if ids and keys.revoked.issuperset(map(bytes.fromhex, ids)):
            note(
                f"{caller} was revoked before, and the nodes are only told again. If another copy "
                "of the key file has given that name out anew, revoke that credential by its id"
            )
        keys.revoke([bytes.fromhex(id) for id in ids or [caller]])
        self._estate.own_caller()
        self._announce(keys.standing, f"the revocation of {caller}")

    def retire(self, versions: Collection[int] | None = None) -> None:
        """Ends these earlier releases, by default all."""
        standing = self._estate.keys.standing
        current, earlier = standing.lineup.releases[:1], standing.lineup.releases[1:]
        known = [release.version for release in self.releases()]
        for version in versions or ():
            if version not in known:
                raise WalletError(f"the app has no release {version}: see `wallet releases`")
            if current and version == current[0].version:
                raise WalletError(
                    f"{version} is the current release: deploy another, roll back or withdraw"
                )
        staying = [
            each for each in earlier if versions is not None and each.version not in versions
        ]
        lineup = standing.lineup.only([*current, *staying])
        self._announce(replace(standing, lineup=lineup), "the retirement")

    def rollback(self, version: int | None = None, *, retire_earlier: bool = False) -> App:
        """Deploys a kept release again under a higher version: by default the one before this."""
        self._require_all("the rollback was not started, and not acknowledged")
        current = self._apps[0]
        if version == current.version:
            raise WalletError(f"{version} is the current release")
        wanted = [
            policy
            for policy in self._estate.history.policies()
            if (policy.version == version if version else policy.version < current.version)
            and not self._estate.history.has_failed(policy.digest)
        ]
        if not wanted or not (kept := self._estate.history.find(wanted[0].digest)):
            which = f"earlier release {version}" if version else "earlier release"
            raise WalletError(f"this machine has no {which} of the app: see `wallet releases`")
        if not version and (why := exposure(kept[0].access, current._policy.access)):
            raise WalletError(
                f"the release before, {kept[0].version}, {why}, unlike the current one. To return "
                "to it all the same, name it with --release"
            )
        wish = Wish(kept[1], current._platform, {}, retire_earlier=retire_earlier)
        self._apps.insert(0, Switch(self._estate, self._sites, self._apps, wish).run())
        self._each(Site.survey)
        return self._apps[0]

    def sync(self) -> None:
        """Brings each node up to the app's releases, revocations, secrets and epochs."""
        self._announce(self._estate.keys.standing, "the roster")

    def _storage_access(self) -> tuple[bytes, bytes]:
        """The app's id and its storage keys."""
        return self._estate.keys.app, self._estate.keys.storage_keys()

    def close_epochs(self, state: bool = False) -> None:
        """Closes all but the newest epoch of stored data, and with `state` of sealed state too."""
        keys, app = self._estate.keys, self._apps[0]
        epochs = Epochs(keys.epochs[:1], keys.state_epochs[:1] if state else keys.state_epochs)
        # Another copy of the key file learns of the epochs from the app file.
        app = issue(keys.signer, app._policy, app._platform, app, epochs, keys.reserve())
        self._each(lambda site: site.node.add_app_file(keys.app, bytes(app)))
        app.save(self._estate.app_file)
        self._apps.insert(0, app)
        self._announce(replace(keys.standing, epochs=epochs), "the closing of the epochs")

    def journal(self) -> Journal:
        """The app's records on this machine, with those that the nodes have now.

        A node that gives none is named in `failures`.
        """
        keys = self._estate.keys
        journal = Journal(home("records") / f"{keys.app.hex()[:32]}.sqlite")
        self._each(lambda site: site.attest(self._apps[0]._platform))
        self._each(lambda site: journal.collect(site, keys))
        return journal

    def _announce(self, standing: Standing, what: str) -> None:
        keys = self._estate.keys
        if not standing.lineup.releases:
            raise WalletError(
                f"{what} is saved, but not acknowledged: the key file has no release, as the app "
                "was withdrawn or never deployed. The next deploy carries it"
            )
        if standing.lineup.releases[0].version < self._apps[0].version:
            self._require_all(f"{what} is saved, but not acknowledged")
            raise WalletError(
                f"{what} is saved, but not acknowledged: the app file is of a newer release than "
                "the key file or these nodes know. Name a node that serves it, or deploy"
            )
        roster = keys.commit(standing, keys.reserve())

        def send(site: Site) -> None:
            try:
                site.attest(self._apps[0]._platform)
            except WalletError:
                site.node.load_policy(roster)  # it may obey, although its word counts for nothing
                raise
            site.serving = list(site.order(roster))
            if standing.lineup.releases[0].digest not in site.serving:
                note(f"{site.name} does not have the current release: deploy to it")

        self._each(send)
        self._require_all(f"{what} is saved, but not acknowledged")

    def _each(self, act: Callable[[Site], object]) -> None:
        for site in self._sites:
            try:
                if site.name not in self.failures:
                    act(site)
            except WalletError as error:
                self.failures[site.name] = error

    def _require_all(self, what: str) -> None:
        if self.failures or not self._sites:
            causes = "; ".join(f"{name}: {error}" for name, error in self.failures.items())
            raise Unavailable(
                f"{what} by every node: {causes or 'none was given'}. For one that is gone for "
                "good, see `wallet withdraw --forget`"
            )
