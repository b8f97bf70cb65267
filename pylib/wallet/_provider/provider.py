"""Builds an app, and gives it to the monitors that it accepts."""

import math
import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from wallet._artifacts.built import BuiltApp, BuiltFunction, Zygote
from wallet._artifacts.secrets import with_values
from wallet._client.app import APP_FILE, App, issue
from wallet._client.evidence import Appraiser, TestRoot
from wallet._client.node import Node, connect
from wallet._errors import VerificationError, WalletError
from wallet._formats import crypto
from wallet._formats.messages import IO_FUNCTION
from wallet._formats.policy import Rule
from wallet._provider import builder, provisioning
from wallet._provider.io_function import complete
from wallet._provider.keys import Keys, open_keys
from wallet._system import files
from wallet._system.home import home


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
    the app's absolute path. `test_root` is as for Client.
    """

    def __init__(
        self, path: files.StrPath, *, test_root: TestRoot = None, keys: files.StrPath | None = None
    ) -> None:
        self._path = Path(path).resolve()
        if self._path.name == "wallet.toml":
            self._path = self._path.parent
        self._test_root = test_root
        place = crypto.digest(os.fsencode(self._path)).hex()[:32]
        self.keys = Path(keys).resolve() if keys else home("apps") / f"{place}.key"
        # A lone function is not a project: nothing is written beside it.
        is_project = (self._path / "wallet.toml").is_file()
        self.app_file = self._path / APP_FILE if is_project else home("apps") / f"{place}.app"

    def build(self) -> Build:
        """Builds the source as it is now. The bundles are valid until the key is rotated."""
        built = with_values(builder.build(self._path))
        with open_keys(self.keys) as keys:
            functions = complete(built, keys.app_key).functions
            bundles = _bundles(functions.values(), keys)
        zygotes = {name: function.zygote.image for name, function in functions.items()}
        return Build(zygotes, bundles, built)

    def deploy(
        self,
        node: Node | str,
        *,
        test_root: TestRoot = None,
        rotate_key: bool = False,
        build: Build | BuiltApp | None = None,
        functions: Collection[str] | None = None,
    ) -> App:
        """Attests `node`, provisions it with `build` or a new one, and writes `app_file`.

        An unchanged app keeps its policy, so users' app files stay valid. `rotate_key` replaces the
        app key: a node that is not deployed to again cannot read what is sealed afterwards.
        With `functions`, the node is sent only those. Its monitor still gets the app's keys.
        """
        with self.rollout(build, rotate_key=rotate_key) as rollout:
            return rollout.deploy(node, test_root=test_root, functions=functions)

    @contextmanager
    def rollout(
        self, build: Build | BuiltApp | None = None, *, rotate_key: bool = False
    ) -> Iterator["Rollout"]:
        """For deploying `build`, or a new one, to several nodes with at most one key rotation.

        The key file is locked for the block, so no other deploy or withdrawal comes in between.
        """
        if isinstance(build, Build):
            build = build.built
        built = with_values(build or builder.build(self._path))
        with open_keys(self.keys) as keys:
            rollout = Rollout(self, keys, built, rotate_key)
            try:
                yield rollout
            finally:
                rollout._locked = None

    def withdraw(self, node: Node | str, *, test_root: TestRoot = None) -> None:
        """Sends `node` a withdrawal, and returns once a monitor has confirmed it.

        That speaks only for the monitor that answered: a hostile host can have another one answer,
        and keep the app. Only rotating the key shuts a node out.
        """
        if not self.keys.exists():
            raise WalletError(f"{self._path} was never deployed with the key file {self.keys}")
        with ExitStack() as stack, open_keys(self.keys) as keys:
            previous = self._previous(keys)
            node = connect(node, stack)
            record = provisioning.withdrawal(crypto.public_bytes(keys.signer), keys.withdraw())
            # It holds no secret, so it goes even to a monitor that the app no longer accepts.
            answer = node.load_policy(crypto.sign(keys.signer, record))
            try:
                if previous is None:
                    raise WalletError(f"{self.app_file} is missing")
                monitor = Appraiser(node, previous._platform, test_root or self._test_root).attest()
                provisioning.confirm(answer, monitor, record)
            except WalletError as error:
                message = f"the withdrawal was sent, but is not confirmed: {error}"
                raise VerificationError(message) from error

    def _previous(self, keys: Keys, *, rotate: bool = False) -> App | None:
        """The app file so far, which another app's or a stale key file must not replace."""
        if not self.app_file.exists():
            return None
        try:
            previous = App.load(self.app_file)
        except VerificationError as error:
            raise WalletError(
                f"{self.app_file} cannot be read ({error}): restore it, or move it away to deploy "
                "without its record of earlier code. The key file keeps the app's identity"
            ) from error
        if previous.id != keys.app.hex():
            raise WalletError(
                f"{self.app_file} is of the app {previous.id[:16]}, but {self.keys} holds other "
                "keys: use that app's key file, or delete the app file to start a new app"
            )
        # This stops a withdrawal too, whose new version would hide that the file is stale.
        if keys.predates_rotation(previous._policy) and not rotate:
            raise WalletError(
                f"{self.keys} is from before a key rotation that {self.app_file} records: use the "
                "newer key file, or if that is lost, run `wallet deploy --rotate-key`"
            )
        return previous


class Rollout:
    """One build on its way to any number of nodes. `Provider.rollout` makes it.

    `built` is what `deploy` sends, with its secrets' values.
    """

    def __init__(self, provider: Provider, keys: Keys, built: BuiltApp, rotate_key: bool) -> None:
        self.built = built
        self._provider, self._rotate = provider, rotate_key
        self._locked: Keys | None = keys

    @property
    def _keys(self) -> Keys:
        # Keys that were read before another's rotation would undo it.
        if self._locked is None:
            raise WalletError("the rollout has ended: use it inside its `with` block")
        return self._locked

    def current(self) -> App | None:
        """The app file so far. Raises WalletError if the key file does not go with it."""
        return self._provider._previous(self._keys, rotate=self._rotate)

    def is_latest(self, app: App) -> bool:
        """Whether no update, rotation or withdrawal has followed `app`."""
        return self._keys.is_latest(app._policy)

    def deploy(
        self,
        node: Node | str,
        *,
        test_root: TestRoot = None,
        functions: Collection[str] | None = None,
    ) -> App:
        """As `Provider.deploy`."""
        provider, keys, built = self._provider, self._keys, self.built
        platform = built.platform
        placed = _placed(built, functions)
        previous = self.current()
        with ExitStack() as stack:
            node = connect(node, stack)
            monitor = Appraiser(node, platform, test_root or provider._test_root).attest()
            for zygote in dict.fromkeys(placed.values()):
                node.add_zygote(zygote.image, zygote.measurement)

            if self._rotate:
                keys.rotate()
                self._rotate = False
            whole = complete(built, keys.app_key)
            rules = tuple(map(_rule, whole.functions.values()))
            policy = keys.policy(rules, built.chains, built.limits, whole.authority)
            record = provisioning.provision(
                monitor, policy, keys.app_key, keys.storage_key, keys.state_key
            )
            provisioning.confirm(
                node.load_policy(crypto.sign(keys.signer, record)), monitor, record
            )
            app = issue(keys.signer, policy, platform, previous)
            app.save(provider.app_file)
            for bundle in _bundles([whole.functions[name] for name in placed], keys).values():
                node.add_function(bundle)
        return app


def _rule(function: BuiltFunction) -> Rule:
    return Rule(
        function.name,
        function.zygote.measurement,
        function.measurement,
        entry=function.entry,
        memory=function.memory,
        deadline=math.ceil(function.timeout * 1000),
        request=function.request,
        reply=function.reply,
        network=function.network,
        storage=function.storage,
        object=function.object,
        processes=function.processes,
        keep_state=function.keep_state,
        secrets=function.secrets is not None,
    )


def _placed(built: BuiltApp, only: Collection[str] | None) -> dict[str, Zygote]:
    """The zygote of each function that a node gets. One with secrets brings the I/O trustlet's."""
    names = built.functions if only is None else [only] if isinstance(only, str) else only
    for name in names:
        if name not in built.functions:
            known = ", ".join(built.functions)
            raise WalletError(f"the app has no function {name!r:.80} to place, only: {known}")
    functions = [function for name, function in built.functions.items() if name in names]
    placed = {function.name: function.zygote for function in functions}
    if built.io and any(function.secrets is not None for function in functions):
        placed[IO_FUNCTION] = built.io.zygote
    return placed


def _bundles(functions: Collection[BuiltFunction], keys: Keys) -> dict[str, bytes]:
    return {
        function.name: provisioning.bundle(
            keys.app, keys.app_key, _rule(function), function.archive
        )
        for function in functions
    }
