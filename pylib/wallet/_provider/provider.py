"""Builds an app, and gives it to the monitors that it accepts."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from wallet._artifacts.built import BuiltApp
from wallet._artifacts.secrets import with_values
from wallet._client.app import APP_FILE, App
from wallet._client.caller import Caller
from wallet._client.evidence import TestRoot
from wallet._client.node import Node
from wallet._errors import VerificationError, WalletError
from wallet._formats import crypto
from wallet._provider import builder, provisioning, whereabouts
from wallet._provider.contents import Contents, secret_values
from wallet._provider.estate import Estate
from wallet._provider.keys import Certified, Keys, holding, open_keys, read
from wallet._provider.known import Address
from wallet._provider.management import Management
from wallet._provider.passphrase import Lock
from wallet._provider.roster import Lineup
from wallet._provider.sites import Place, Places, Site, sites
from wallet._provider.switch import Switch, Wish
from wallet._system import files
from wallet._system.progress import note


class Superseded(WalletError):
    """An update, rotation or withdrawal has followed the release that was to be restored."""


@dataclass(frozen=True)
class Build:
    """An app's zygote images and sealed bundles, by function name.

    With secrets, the name `wallet.io` is among them: the function of its I/O trustlet.
    """

    zygotes: dict[str, Path]
    functions: dict[str, bytes] = field(repr=False)
    # The same before sealing, with measurements and limits.
    built: BuiltApp = field(repr=False)


class Provider:
    """The owner of the app at `path`: a file with a handler, or a folder.

    The app's identity is its key file, `keys`. By default that is under WALLET_HOME and goes with
    the app's absolute path. `test_root` is as for Client. `passphrase` opens an encrypted key file,
    and encrypts a new one. A `throwaway` app leaves no releases and no credential in WALLET_HOME.
    """

    def __init__(
        self,
        path: files.StrPath,
        *,
        test_root: TestRoot = None,
        keys: files.StrPath | None = None,
        passphrase: str | None = None,
        throwaway: bool = False,
    ) -> None:
        self._path = Path(path).resolve()
        if self._path.name == "wallet.toml":
            self._path = self._path.parent
        self._test_root, self._throwaway = test_root, throwaway
        self._passphrase = passphrase
        self.keys = Path(keys).resolve() if keys else whereabouts.key_file(self._path)
        # A lone function is not a project: nothing is written beside it.
        is_project = (self._path / "wallet.toml").is_file()
        self.app_file = (
            self._path / APP_FILE if is_project else whereabouts.usual(self._path, ".app")
        )

    def build(self) -> Build:
        """Builds the source as it is now. The bundles are valid until the key is rotated."""
        built = with_values(builder.build(self._path))
        contents = Contents.of(built)
        with self._estate(create=True) as estate:
            keys = estate.keys
            rules = contents.policy(crypto.public_bytes(keys.signer), 1, keys.app_key, {}).rules
            bundles = {rule.name: contents.bundle(keys.app, keys.app_key, rule) for rule in rules}
        return Build({rule.name: contents.image(rule.zygote) for rule in rules}, bundles, built)

    def deploy(
        self,
        node: Places,
        *,
        test_root: TestRoot = None,
        rotate_key: bool = False,
        retire_earlier: bool = False,
        check_imports: bool = True,
        build: Build | BuiltApp | None = None,
        functions: Collection[str] | None = None,
    ) -> App:
        """Stages `build`, or a new one, on `node` or each of a list, and then makes it current.

        After any error the earlier releases serve as before, and `app_file` is as it was. An
        unchanged app keeps its policy. `rotate_key` replaces the app key, which retires all earlier
        releases: a node that is not deployed to again cannot read what is sealed afterwards.
        With `functions`, a node is sent only those. Its monitor still gets the app's keys.
        """
        with self.rollout(
            build, rotate_key=rotate_key, retire_earlier=retire_earlier, check_imports=check_imports
        ) as rollout:
            return rollout.deploy(node, test_root=test_root, functions=functions)

    @contextmanager
    def rollout(
        self,
        build: Build | BuiltApp | None = None,
        *,
        rotate_key: bool = False,
        retire_earlier: bool = False,
        check_imports: bool = True,
    ) -> Iterator["Rollout"]:
        """For deploying `build`, or a new one, several times with at most one key rotation.

        The key file is locked for the block, so no other deploy or withdrawal comes in between.
        """
        if isinstance(build, Build):
            build = build.built
        built = with_values(build or builder.build(self._path))
        with self._estate(create=True) as estate:
            yield Rollout(
                estate, self._test_root, built, (rotate_key, retire_earlier, check_imports)
            )

    @contextmanager
    def manage(self, nodes: Places, *, test_root: TestRoot = None) -> Iterator[Management]:
        """The deployed app on `nodes`, with the key file locked for the block."""
        with ExitStack() as stack, self._estate() as estate:
            yield Management(estate, sites(nodes, test_root or self._test_root, estate.keys, stack))

    def add_caller(
        self, name: str, functions: Sequence[str] = (), *, output: files.StrPath | None = None
    ) -> Caller:
        """A new credential for `functions`, by default all, saved as `output` if given."""
        if output is not None and os.path.lexists(output):
            raise WalletError(f"{output} exists already")
        with self._estate() as estate:
            caller = estate.keys.add_caller(
                name, [functions] if isinstance(functions, str) else functions
            )
            if output is not None:
                caller.save(output)
            try:
                estate.keys.save()
            except WalletError:
                # A credential that is not on record could not be revoked by its name.
                if output is not None:
                    os.unlink(output)
                raise
        return caller

    def callers(self) -> list[Certified]:
        with self._estate() as estate:
            return estate.keys.callers()

    def addresses(self) -> list[Address]:
        """The nodes and clusters that this machine has deployed the app to, and that have it."""
        with self._estate() as estate:
            return estate.known.all()

    def forget(self, name: str) -> None:
        """Takes a node or cluster that is gone for good off the `addresses`."""
        with self._estate() as estate:
            if name not in [each.name for each in estate.known.all()]:
                raise WalletError(f"this machine has no record of the app on {name}")
            estate.known.update(removed=[name])

    def withdraw(self, node: Node | str | Place, *, test_root: TestRoot = None) -> None:
        """Ends every release on `node`, and returns once a monitor has confirmed it.

        That speaks only for the monitor that answered: a hostile host can have another one answer,
        and keep the app. Only rotating the key shuts a node out.
        """
        with ExitStack() as stack, self._estate() as estate:
            keys = estate.keys
            [site] = sites(node, test_root or self._test_root, keys, stack)
            site.survey()
            apps = estate.apps([site])
            names = [each.name for each in site.addresses]
            keys.standing = replace(keys.standing, withdrawn=True)
            known = {each.name for each in estate.known.all()}
            if not names or (known and known.issubset(names)):
                # With its last node, the app's releases end for good.
                roster = keys.commit(replace(keys.standing, lineup=Lineup()), keys.reserve())
            else:
                roster = keys.withdrawal()
            # It holds no secret, so it goes even to a monitor that the app no longer accepts.
            answer = site.node.load_policy(roster)
            try:
                if not apps:
                    raise WalletError(f"{self.app_file} is missing")
                site.attest(apps[0]._platform)
                provisioning.confirm(answer, site.monitor, roster)
            except WalletError as error:
                message = f"the withdrawal was sent, but is not confirmed: {error}"
                raise VerificationError(message) from error
            # A cluster has further nodes.
            estate.known.update(removed=[each.name for each in site.addresses if not each.cluster])

    def set_passphrase(self, passphrase: str | None) -> None:
        """Encrypts the key file from now on, or with None leaves it in clear."""
        with self._estate() as estate:
            estate.keys.lock = None if passphrase is None else Lock(passphrase)
            estate.keys.save()
        self._passphrase = passphrase

    def export_keys(self, output: files.StrPath, passphrase: str) -> None:
        """Writes the keys to the new file `output`, encrypted under `passphrase`."""
        if os.path.lexists(output):
            raise WalletError(f"{output} exists already")
        with self._estate() as estate:
            estate.keys.write(Path(output), Lock(passphrase))

    def import_keys(self, backup: files.StrPath) -> None:
        """Makes a copy of `backup` the key file, unless there is one."""
        keys = Keys(Path(backup), self._passphrase, read(Path(backup)))
        app = App.load(self.app_file) if self.app_file.exists() else None
        if app and app.id != keys.app.hex():
            raise WalletError(f"{backup} is of another app than {self.app_file}")
        with holding(self.keys):
            if self.keys.exists():
                raise WalletError(f"{self.keys} exists, and may be newer: move it away first")
            keys.write(self.keys, keys.lock)
        if app and app._policy.app_key != crypto.public_bytes(keys.app_key):
            note(f"a rotation lies between {backup} and {self.app_file}: use the newer of each")
        whereabouts.remember(self._path, self.keys)

    def _check_is_new(self) -> None:
        """An app file without its keys must not quietly become another app's."""
        with suppress(VerificationError):
            if self.app_file.exists():
                id = App.load(self.app_file).id
                found = "".join(
                    f" Its keys are in {each}."
                    for each in whereabouts.matching(bytes.fromhex(id))[:1]
                )
                raise WalletError(
                    f"{self.app_file} is of the app {id[:16]}, but there is no key file "
                    f"{self.keys}.{found} Name that app's key file with --keys, restore it with "
                    "`wallet keys import`, or delete the app file to start a new app"
                )

    @contextmanager
    def _estate(self, *, create: bool = False) -> Iterator[Estate]:
        if not self.keys.exists():
            self._check_is_new()
            if not create:
                raise WalletError(
                    f"{self._path} was never deployed from here, as there is no key file "
                    f"{self.keys}: name the app's folder or its --keys, or deploy it first"
                )
        with open_keys(self.keys, self._passphrase) as keys:
            whereabouts.remember(self._path, self.keys)
            estate = Estate(keys, self.keys, self.app_file, self._throwaway)
            try:
                yield estate
            finally:
                estate.release()


class Rollout:
    """One build on its way to any number of nodes. `Provider.rollout` makes it.

    `built` is what `deploy` sends, with its secrets' values.
    """

    def __init__(
        self, estate: Estate, test_root: TestRoot, built: BuiltApp, options: tuple[bool, bool, bool]
    ) -> None:
        self.built = built
        self._estate, self._test_root = estate, test_root
        self._rotate, self._retire, self._check = options
        # Whether a deploy has replaced the app key, as asked or because the platforms narrowed.
        self.rotated = False

    @property
    def serving(self) -> list[int]:
        """The versions of the releases that serve, the current one first."""
        return [release.version for release in self._estate.keys.standing.lineup.releases]

    @property
    def state(self) -> object:
        """Equal for as long as a node that has the app needs no newer roster."""
        keys = self._estate.keys
        return keys.standing.lineup, keys.standing.epochs, frozenset(keys.revoked)

    def current(self) -> App | None:
        """The app file so far. Raises WalletError if the key file does not go with it."""
        return next(iter(self._estate.apps(rotate=self._rotate)), None)

    def is_latest(self, app: App) -> bool:
        """Whether no update, rotation or withdrawal has followed `app`."""
        standing = self._estate.keys.standing
        current = [release.digest for release in standing.lineup.releases[:1]]
        return current == [app._policy.digest] and not standing.withdrawn

    def deploy(
        self, node: Places, *, test_root: TestRoot = None, functions: Collection[str] | None = None
    ) -> App:
        """As `Provider.deploy`."""
        values = secret_values(self.built)
        wish = Wish(
            Contents.of(self.built),
            self.built.platform,
            values,
            self._rotate,
            self._retire,
            check_imports=self._check,
        )
        with ExitStack() as stack:
            if not (found := self._survey(node, test_root, stack)):
                raise WalletError("the list of nodes is empty")
            for site in found:
                site.only = site.only or ([functions] if isinstance(functions, str) else functions)
            return self._switch(found, self._estate.apps(found, rotate=self._rotate), wish)

    def restore(self, app: App, place: Place, others: Sequence[Place] = ()) -> App:
        """Gives a node all that serves, with the secrets as they are, if `app` is still current.

        Another copy of the key file may have revoked a caller, which the nodes `others` then tell.
        """
        with ExitStack() as stack:
            found = self._survey(place, None, stack)
            for other in others:
                with suppress(WalletError):
                    found += self._survey(other, None, stack)
            apps = self._estate.apps(found)
            if not self.is_latest(app):
                raise Superseded("the app has been deployed anew or withdrawn")
            # The builder's cache may have dropped its images since.
            _, contents = self._estate.history.find(app._policy.digest) or (
                None,
                Contents.of(self.built),
            )
            wish = Wish(contents, self.built.platform, {}, restoring=True, check_imports=False)
            return self._switch(found[:1], apps, wish)

    def _survey(self, places: Places, test_root: TestRoot, stack: ExitStack) -> list[Site]:
        found = sites(places, test_root or self._test_root, self._estate.keys, stack)
        for site in found:
            site.survey()
        return found

    def _switch(self, found: Sequence[Site], apps: list[App], wish: Wish) -> App:
        switch = Switch(self._estate, found, apps, wish)
        app = switch.run()
        self._rotate, self.rotated = False, self.rotated or switch.rotates
        return app
