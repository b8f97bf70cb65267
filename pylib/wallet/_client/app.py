"""The app file: all that a caller needs to check an app's answers. It holds no credential."""

import re
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from itertools import accumulate
from typing import Any, Self

from wallet._attestation import Tcb
from wallet._attestation.platform import Platform
from wallet._client.caller import Caller
from wallet._client.node import Node, connect
from wallet._errors import WalletError
from wallet._formats import crypto
from wallet._formats.messages import APP
from wallet._formats.policy import Policy, Rule
from wallet._formats.records import Refused
from wallet._formats.released import APP_1
from wallet._system import files

APP_FILE = "wallet.app"
MAX_RETIRED = 1024
# So that an app file stays small enough to be read.
MAX_RETIRED_NETWORK = 256 << 10
_WHAT = "app file"


@dataclass(frozen=True)
class Epochs:
    """The open epochs of an app's keys for stored data and for sealed state, the newest first."""

    storage: tuple[int, ...] = (0,)
    state: tuple[int, ...] = (0,)

    @classmethod
    def decode(cls, keys: dict[str, list[int]]) -> Self:
        return cls(tuple(keys["storage"]), tuple(keys["state"]))

    def encode(self) -> dict[str, list[int]]:
        return {kind: list(numbers) for kind, numbers in asdict(self).items()}


class App:
    """A provider's signed policy and the monitors that it accepts.

    The signature shows only that the file is the app `id`'s. Get the file, or that id, from the
    provider in a way that you trust.
    """

    # The provider's own, in the App that a deploy returns.
    _caller: Caller | None = None

    def __init__(self, data: bytes) -> None:
        signed = crypto.Signed(data, _WHAT)
        is_first = APP_1.describes(signed.unverified)
        keys = (APP_1 if is_first else APP).decode(signed.unverified, _WHAT)
        self._policy = Policy.decode(keys["policy"], _WHAT)
        signed.verify(self._policy.signer)
        try:
            self._platform = (
                _first_platform(keys) if is_first else Platform.decode(keys["platform"], _WHAT)
            )
            # The weakest floor that any of the app's files has had, which its receipts must meet.
            past = keys.get("past", {"floor": "", "waive": []})
            self._past = replace(self._platform, floor=past["floor"], waive=tuple(past["waive"]))
            self._retired = tuple(map(Rule.decode, keys["retired"]))
        except (ValueError, WalletError) as error:
            raise Refused(_WHAT, str(error)) from error
        # Unlike the policy's version, this also grows when only the platforms change.
        self._issued: int = self._policy.version if is_first else keys["issued"]
        self._epochs = Epochs() if is_first else Epochs.decode(keys["epochs"])
        self._retired_chains: tuple[bytes, ...] = tuple(keys["retired_chains"])
        self._data = data

    @classmethod
    def load(cls, path: files.StrPath) -> Self:
        data = files.read(path, _WHAT)
        try:
            return cls(data)
        except Refused as error:
            raise Refused(error.args[0], f"{error.args[1]} ({path})") from error

    @classmethod
    def fetch(cls, node: Node | str, id: str) -> Self:
        """The app file that `node` has for the app `id`. It may not be the current one."""
        if not re.fullmatch("[0-9a-fA-F]{96}", id.strip()):
            raise WalletError(f"{id!r:.110} is not the 96 hex digits that `wallet app show` prints")
        with ExitStack() as cleanup:
            app = cls(connect(node, cleanup).app_file(bytes.fromhex(id)))
        if app._policy.app != bytes.fromhex(id):
            raise Refused(_WHAT, f"the node gave that of another app, {app.id}")
        return app

    def save(self, path: files.StrPath) -> None:
        files.write(path, self._data, _WHAT)

    @property
    def id(self) -> str:
        """The hash of the provider's signing key, in hex. Updates and key rotation keep it."""
        return self._policy.app.hex()

    @property
    def version(self) -> int:
        return self._policy.version

    @property
    def functions(self) -> list[str]:
        """The names that a user can invoke, of chains too."""
        return list(self._policy.entries)

    @property
    def monitors(self) -> list[str]:
        """The measurements of the accepted firmwares, in hex as `wallet measure` prints them."""
        return [monitor.hex() for monitor in self._platform.monitors]

    @property
    def public(self) -> bool:
        """Whether anyone may call it, with no credential."""
        return self._policy.access.public

    @property
    def logs(self) -> str:
        """Who reads what its functions print, and why they fail: nobody, provider or caller."""
        return self._policy.access.logs

    def has_policy_of(self, other: "App") -> bool:
        """Whether both files hold the same policy, whichever monitors they accept."""
        return self._policy == other._policy

    def __bytes__(self) -> bytes:
        return self._data

    def __reduce__(self) -> tuple[type[Self], tuple[bytes]]:
        return type(self), (self._data,)  # a pickle, like a file, holds no credential

    def __repr__(self) -> str:
        return f"<App {self.id[:16]} version {self.version}>"


def _first_platform(keys: dict[str, Any]) -> Platform:
    return Platform(tuple(keys["monitors"]), Tcb(**keys["min_tcb"]), keys["product"] or None)


def issue(
    signer: crypto.PrivateKey,
    policy: Policy,
    platform: Platform,
    previous: App | None = None,
    epochs: Epochs = Epochs(),
    issued: int = 0,
) -> App:
    """The app file for `policy`. Code, rights and chains that only `previous` lists are retired."""
    if previous and (previous._policy, previous._platform, previous._epochs) == (
        policy,
        platform,
        epochs,
    ):
        return App(bytes(previous))
    earlier = (*previous._policy.rules, *previous._retired) if previous else ()
    retired = [old for old in earlier if not policy.covers(old)][:MAX_RETIRED]
    sizes = accumulate(rule.network_size for rule in retired)
    chains = (*previous._policy.chain_digests, *previous._retired_chains) if previous else ()
    floors = (platform, previous._past) if previous else (platform,)
    record = APP.encode(
        policy=policy.record,
        issued=issued or policy.version,
        platform=platform.record,
        past={
            "floor": min(each.floor for each in floors),
            "waive": sorted({name for each in floors for name in each.waive}),
        },
        epochs=epochs.encode(),
        retired=[
            {**r.stage, "entry": r.entry, **r.rights}
            for r, size in zip(retired, sizes, strict=True)
            if size <= MAX_RETIRED_NETWORK
        ],
        retired_chains=[old for old in chains if old not in policy.chain_digests][:MAX_RETIRED],
    )
    return App(crypto.sign(signer, record))
