"""One node as a provider works on it."""

import os
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

from wallet._attestation.platform import Platform
from wallet._client.app import App
from wallet._client.caller import certify
from wallet._client.channel import Channel
from wallet._client.evidence import Appraiser, Attested, TestRoot
from wallet._client.node import Node, connect
from wallet._client.request import Draft
from wallet._errors import FunctionError, VerificationError, WalletError
from wallet._formats import crypto
from wallet._formats.messages import HOLDINGS, IO_FUNCTION
from wallet._formats.policy import Plan, Policy, Rule
from wallet._formats.routing import bundle_id
from wallet._provider import provisioning
from wallet._provider.contents import Contents, placed
from wallet._provider.keys import OWN_CALLER, Keys, Standing
from wallet._provider.known import Address
from wallet._system.progress import note, note_logs, step, waiting


@dataclass(frozen=True)
class Place:
    """A node, the test root to trust for it, and the functions that it gets, if not all."""

    node: Node | str
    test_root: TestRoot = None
    functions: Collection[str] | None = None
    # How its provider named it, if not by its URL.
    address: Address | None = None


Places = Node | str | Place | Sequence[Node | str | Place]


class Site:
    """What the node says that it holds only saves work. What counts, its monitor signs."""

    def __init__(self, place: Place, keys: Keys, cleanup: ExitStack) -> None:
        self.node = connect(place.node, cleanup)
        self.name = str(getattr(self.node, "url", "the node"))
        self.only = [place.functions] if isinstance(place.functions, str) else place.functions
        self._test_root, self._keys, self._address = place.test_root, keys, place.address
        self.roster = b""
        self.serving: list[bytes] = []
        self.app: App | None = None
        self._bundles: set[bytes] = set()
        self.appraiser: Appraiser
        self.monitor: Attested

    @property
    def addresses(self) -> list[Address]:
        """How to reach it again, unless it is a Monitor of this process."""
        if self._address or not isinstance(url := getattr(self.node, "url", None), str):
            return [self._address] if self._address else []
        root = self._test_root
        path = None if root is None or isinstance(root, bytes) else os.path.abspath(root)
        return [Address(url, False, path, self.only)]

    def survey(self) -> None:
        held = HOLDINGS.decode(self.node.holdings(self._keys.app), "the node's holdings")
        self.roster, self.serving, self._bundles = (
            held["roster"],
            held["releases"],
            set(held["bundles"]),
        )
        with suppress(VerificationError):
            app = App(held["app"])
            self.app = app if app._policy.app == self._keys.app else None

    def attest(self, platform: Platform) -> None:
        self.appraiser = Appraiser(self.node, platform, self._test_root)
        self.monitor = self.appraiser.attest()

    def order(self, message: bytes) -> tuple[bytes, ...]:
        """Sends a signed provision or roster. Gives the releases that serve after a roster."""
        return provisioning.confirm(self.node.load_policy(message), self.monitor, message)

    def stage(
        self, policy: Policy, contents: Contents, standing: Standing, version: int
    ) -> list[Rule]:
        """Sends what the node lacks of a release. Gives the functions that were new to it."""
        keys, rules, app_key = self._keys, placed(policy, self.only), standing.app_key
        if policy.digest not in self.serving:
            log_key, table = crypto.public_bytes(keys.log_key), standing.lineup.table(app_key)
            record = provisioning.provision(self.monitor, version, policy, app_key, log_key, table)
            self.order(crypto.sign(keys.signer, record))
        for zygote in dict.fromkeys(rule.zygote for rule in rules):
            with waiting(f"sending a zygote to {self.name}"):
                self.node.add_zygote(contents.image(zygote), zygote)
        new, key = [], crypto.digest(policy.app_key)
        for rule in rules:
            if (id := bundle_id(key, rule.name, rule.zygote, rule.function)) not in self._bundles:
                with waiting(f"sending {rule.name} to {self.name}"):
                    self.node.add_function(contents.bundle(keys.app, app_key, rule))
                self._bundles.add(id)
                new.append(rule)
        return new

    def try_imports(self, policy: Policy, rules: Sequence[Rule]) -> None:
        """Has the monitor import each function, and raises FunctionError for one that fails."""
        rules = [rule for rule in rules if rule.name != IO_FUNCTION]
        if not rules:
            return
        caller = certify(self._keys.signer, OWN_CALLER, trial=True)
        channel = Channel(self.node, self.monitor, policy.app, caller)
        try:
            for rule in rules:
                with step(f"importing {rule.name} on {self.name}"):
                    self._try_import(policy, rule, channel)
        finally:
            with suppress(WalletError):
                channel.close()

    def _try_import(self, policy: Policy, rule: Rule, channel: Channel) -> None:
        draft = Draft(policy, Plan(rule.name, (rule,)), None, None)
        request = draft.call(self.appraiser, channel, channel.next_sequence(), receipt=False)
        try:
            report = request.open(self.node.invoke(request.data)).value
        except FunctionError as error:
            message = f"the import of {rule.name} failed:\n{error}"
            raise FunctionError(message, error.logs, error.type, error.id) from None
        match report:
            case {"notices": [_, *_] as notices}:
                note(f"about {rule.name}:")
                note_logs("\n".join(map(str, notices)))


def sites(places: Places, test_root: TestRoot, keys: Keys, cleanup: ExitStack) -> list[Site]:
    """`test_root` is for the places that have none."""
    listed = places if isinstance(places, Sequence) and not isinstance(places, str) else [places]
    given = (each if isinstance(each, Place) else Place(each) for each in listed)
    return [Site(replace(p, test_root=p.test_root or test_root), keys, cleanup) for p in given]
