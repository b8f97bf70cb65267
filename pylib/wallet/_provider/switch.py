"""Makes a release the current one on several nodes, or leaves the earlier ones as they were."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from wallet._attestation.platform import Platform
from wallet._client.app import App, issue
from wallet._errors import WalletError
from wallet._formats import crypto
from wallet._formats.policy import MAX_ALL_EARLIER, MAX_EARLIER, MAX_RELEASES, Access, Policy
from wallet._formats.records import Refused
from wallet._provider.contents import Contents, check_placeable, placed
from wallet._provider.estate import Estate
from wallet._provider.keys import Standing
from wallet._provider.known import Address
from wallet._provider.roster import Listed
from wallet._provider.sites import Site
from wallet._system import files
from wallet._system.progress import note, note_failure


@dataclass(frozen=True)
class Wish:
    """What is to be current, and how it gets there."""

    contents: Contents
    platform: Platform
    # Secrets that are not named here keep their values.
    values: dict[str, dict[str, Any]]
    rotate_key: bool = False
    retire_earlier: bool = False
    # Whether a watch only puts back what serves, with nobody there to see it.
    restoring: bool = False
    check_imports: bool = True


class Switch:
    """One attempt on `sites`, which have been surveyed. `apps` are the app's files so far."""

    def __init__(self, estate: Estate, sites: Sequence[Site], apps: list[App], wish: Wish) -> None:
        self._estate, self._keys, self._sites, self._wish = estate, estate.keys, sites, wish
        self._apps, self._previous = apps, next(iter(apps), None)
        self._before, self._was_stale = self._keys.standing, self._keys.is_stale
        # A deploy that failed may have given the key to wider platforms. The next one sees to that.
        widest = None if wish.restoring else self._before.platform
        earlier = [widest, self._previous._platform if self._previous else None]
        narrowed = any(each.widenings(wish.platform) for each in earlier if each)
        self.rotates = wish.rotate_key or narrowed
        if self._keys.is_first and not apps:
            note(f"without its old {estate.app_file}, state that the app has sealed will not open")
        if narrowed and not wish.rotate_key:
            note("the app accepts fewer platforms than it did, so its key is being rotated")

    def run(self) -> App:
        keys, wish = self._keys, self._wish
        for site in self._sites:
            check_placeable(wish.contents, site.only)
            try:
                site.attest(wish.platform)
            except WalletError:
                if len(self._sites) > 1:
                    note(f"the node at {site.name} failed, so no node gets the release")
                raise
        widest = self._before.platform
        if not self.rotates and not (widest and widest.widenings(wish.platform)):
            # On disk before these monitors get the key, whether or not the switch follows.
            keys.standing = self._before = replace(self._before, platform=wish.platform)
        version = keys.reserve()
        policy, after = self._plan(version)
        app = issue(keys.signer, policy, wish.platform, self._previous, after.epochs, version)
        first = self._first(after)
        switched: list[Site] = []
        known, addresses = self._estate.known, [a for site in self._sites for a in site.addresses]
        new = {each.name for each in addresses} - {each.name for each in known.all()}
        try:
            for site in self._sites:
                self._stage(site, policy, after, version)
            # Whatever needs room on this machine's disk comes before the switch.
            self._estate.history.keep(policy, wish.contents)
            known.update(addresses)
            app._caller = self._estate.own_caller()
            with files.staged(self._estate.app_file, bytes(app), "app file"):
                for site in self._sites:
                    site.node.add_app_file(keys.app, bytes(app))
                roster = keys.commit(first, version)
                for site in self._sites:
                    switched.append(site)
                    if site.order(roster)[:1] != (policy.digest,):
                        raise Refused("acknowledgement", f"{site.name} has lost the staged release")
        except BaseException:
            self._undo(switched, after)
            with suppress(WalletError):
                known.update(removed=new - {a.name for site in switched for a in site.addresses})
            raise
        self._note_retired(after)
        if self.rotates:
            self._forget_others(addresses)
        if first is not after:
            roster = keys.commit(after, keys.reserve())
            for site in self._sites:
                site.order(roster)
        with suppress(OSError):
            self._estate.history.prune([release.digest for release in after.lineup.releases])
        return app

    def _note_retired(self, after: Standing) -> None:
        if self._estate.throwaway:  # nobody has its app file
            return
        if self.rotates:
            if self._previous:
                note("the rotation has retired every earlier release")
            return
        for old in self._before.lineup.releases:
            if old not in after.lineup.releases:
                why = exposure(old.access, self._wish.contents.access)
                why = f"it {why}" if why else f"{MAX_RELEASES} serve at most"
                cause = "" if self._wish.retire_earlier else f", as {why}"
                note(f"retired {old.version}{cause}: who pinned that needs the new app file")

    def _first(self, after: Standing) -> Standing:
        """The standing to switch to. A release that could not be sent again ends a moment later."""
        for old in self._before.lineup.releases[:1]:
            if not (
                self.rotates
                or old in after.lineup.releases
                or self._estate.history.find(old.digest)
            ):
                releases = (*after.lineup.releases[: MAX_RELEASES - 1], old)
                return replace(
                    after, lineup=self._before.lineup.only(releases, after.lineup.secrets)
                )
        return after

    def _forget_others(self, staying: Sequence[Address]) -> None:
        """Or the next rollback would give the new key to a node that was to be shut out."""
        known = self._estate.known
        if left := {each.name for each in known.all()} - {each.name for each in staying}:
            known.update(removed=left)
            note(
                f"shut out, and sent nothing more until you deploy to it: {', '.join(sorted(left))}"
            )

    def _plan(self, version: int) -> tuple[Policy, Standing]:
        """The policy and the standing. An unchanged release keeps its version and its app files."""
        wish, signer = self._wish, crypto.public_bytes(self._keys.signer)
        base = self._before.rotated(version) if self.rotates else self._before
        policy = wish.contents.policy(signer, version, base.app_key, _earlier(self._apps))
        serving = base.lineup.releases
        if (
            serving
            and (same := replace(policy, version=serving[0].version)).digest == serving[0].digest
        ):
            policy, serving = same, serving[1:]
        current = Listed(policy.digest, policy.version, wish.contents.secrets, policy.access)
        staying = [
            earlier
            for earlier in serving
            if not (wish.retire_earlier or exposure(earlier.access, policy.access))
        ]
        releases = [current, *staying][:MAX_RELEASES]
        lineup = base.lineup.only(releases, wish.values)
        platform = base.platform or wish.platform
        return policy, replace(base, lineup=lineup, platform=platform, withdrawn=False)

    def _stage(self, site: Site, policy: Policy, after: Standing, version: int) -> None:
        new = site.stage(policy, self._wish.contents, after, version)
        if self._wish.check_imports:
            serving = (self._policy(digest) for digest in site.serving)
            same = [each for each in serving if each and each.limits == policy.limits]
            rules = placed(policy, site.only)
            site.try_imports(
                policy, [r for r in rules if r in new or all(r not in each.rules for each in same)]
            )
        self._restage(site, after.lineup.releases[1:], after, version)

    def _policy(self, digest: bytes) -> Policy | None:
        kept = self._estate.history.find(digest)
        filed = (app._policy for app in self._apps if app._policy.digest == digest)
        return kept[0] if kept else next(filed, None)

    def _restage(
        self, site: Site, releases: Sequence[Listed], standing: Standing, version: int
    ) -> None:
        """Gives a node the earlier releases that it lacks. That they are missing stops nothing."""
        for release in releases:
            try:
                if kept := self._estate.history.find(release.digest):
                    site.stage(*kept, standing, version)
                elif release.digest not in site.serving:
                    raise WalletError("its files are on the machine that deployed it")
            except WalletError as error:
                note_failure(f"release {release.version} may not serve on {site.name}", error)

    def _undo(self, switched: Sequence[Site], after: Standing) -> None:
        """Leaves the earlier releases serving, on each node that answers."""
        keys, before = self._keys, self._before
        if keys.standing is not before and self._was_stale:
            # The key that served is not in this file, and the one that was has been shut out.
            note("the key is rotated, but some nodes may not have the release: deploy again")
        elif keys.standing is not before:
            # A caller that follows the app may have pinned the new release, so it stays if it can.
            releases, access = before.lineup.releases, self._wish.contents.access
            is_wider = any(exposure(access, each.access) for each in releases)
            if switched and releases and not (self.rotates or is_wider):
                releases = tuple(dict.fromkeys([*releases, after.lineup.releases[0]]))
            lineup = after.lineup.only(releases[:MAX_RELEASES], before.lineup.secrets)
            before = replace(before, lineup=lineup)
            if self.rotates and switched:
                # The old app key must open nothing that was stored under the new one.
                new = (after.epochs.storage[0], *before.withheld)
                before = replace(before, withheld=new)
                note("the key is NOT rotated, and what was just stored opens only once it is")
            keys.standing = before
            try:
                self._switch_back(switched, before)
            except WalletError as error:
                if switched:
                    note_failure("the switch could not be undone, so deploy again", error)
        if (attempt := after.lineup.releases[0]) not in self._before.lineup.releases:
            with suppress(OSError):
                self._estate.history.discard(attempt.digest)
        for site in self._sites:
            with suppress(WalletError):
                site.node.unstage(keys.app)
                if self._previous and self._previous._policy.digest in site.serving:
                    site.node.add_app_file(keys.app, bytes(self._previous))
                if not (before.lineup.releases or site.serving or site in switched):
                    site.node.load_policy(keys.withdrawal())

    def _switch_back(self, switched: Sequence[Site], before: Standing) -> None:
        version = self._keys.reserve()
        roster = self._keys.commit(before, version)
        for site in switched:
            try:
                site.survey()
                self._restage(site, before.lineup.releases, before, version)
                site.serving = list(site.order(roster))
            except WalletError as error:
                note_failure(f"{site.name} may have switched, so deploy again", error)


def exposure(earlier: Access, current: Access) -> str | None:
    """What a provider has just stopped giving away, and an earlier release still would."""
    if earlier.public > current.public:
        return "is public"
    if earlier.logs == "caller" != current.logs:
        return "shows callers its logs and source"
    return "shares its zygote" if earlier.share_zygote > current.share_zygote else None


def _earlier(apps: Sequence[App]) -> dict[str, tuple[bytes, ...]]:
    """Each function's measurements in files of format 1, whose state was sealed to its code."""
    found: list[tuple[str, bytes]] = []
    for app in apps:
        if app._policy.released:
            found += [(r.name, r.zygote + r.function) for r in app._policy.rules + app._retired]
        found += [(rule.name, code) for rule in app._policy.rules for code in rule.earlier]
    earlier: dict[str, tuple[bytes, ...]] = {}
    for name, code in islice(dict.fromkeys(found), MAX_ALL_EARLIER):
        earlier[name] = (*earlier.get(name, ()), code)[:MAX_EARLIER]
    return earlier
