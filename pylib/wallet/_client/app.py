"""The app file: all that a user needs to call an app and to check its answers."""

from dataclasses import asdict
from itertools import accumulate
from typing import Self

from wallet._attestation import Tcb
from wallet._attestation.platform import Platform
from wallet._errors import WalletError
from wallet._formats import crypto
from wallet._formats.messages import APP
from wallet._formats.policy import Policy, Rule
from wallet._formats.records import Refused
from wallet._system import files

APP_FILE = "wallet.app"
MAX_RETIRED = 1024
# So that an app file stays small enough to be read.
MAX_RETIRED_NETWORK = 256 << 10
_WHAT = "app file"


class App:
    """A provider's signed policy and the monitors that it accepts.

    The signature shows only that the file is the app `id`'s. Get the file, or that id, from the
    provider in a way that you trust.
    """

    def __init__(self, data: bytes) -> None:
        signed = crypto.Signed(data, _WHAT)
        keys = APP.decode(signed.unverified, _WHAT)
        self._policy = Policy.decode(keys["policy"], _WHAT)
        signed.verify(self._policy.signer)
        try:
            self._platform = Platform(
                tuple(keys["monitors"]), Tcb(**keys["min_tcb"]), keys["product"] or None
            )
            self._retired = tuple(map(Rule.decode, keys["retired"]))
        except (ValueError, WalletError) as error:
            raise Refused(_WHAT, str(error)) from error
        self._retired_chains: tuple[bytes, ...] = tuple(keys["retired_chains"])
        self._data = data

    @classmethod
    def load(cls, path: files.StrPath) -> Self:
        return cls(files.read(path, _WHAT))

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

    def has_policy_of(self, other: "App") -> bool:
        """Whether both files hold the same policy, whichever monitors they accept."""
        return self._policy == other._policy

    def __bytes__(self) -> bytes:
        return self._data

    def __repr__(self) -> str:
        return f"<App {self.id[:16]} version {self.version}>"


def issue(
    signer: crypto.PrivateKey, policy: Policy, platform: Platform, previous: App | None = None
) -> App:
    """The app file for `policy`. Code, rights and chains that only `previous` lists are retired."""
    earlier = (*previous._policy.rules, *previous._retired) if previous else ()
    retired = [old for old in earlier if not policy.covers(old)][:MAX_RETIRED]
    sizes = accumulate(rule.network_size for rule in retired)
    chains = (*previous._policy.chain_digests, *previous._retired_chains) if previous else ()
    record = APP.encode(
        policy=policy.record,
        monitors=list(platform.monitors),
        product=platform.product or "",
        min_tcb=asdict(platform.min_tcb),
        retired=[
            {
                **r.stage,
                "entry": r.entry,
                "network": list(r.network),
                "storage": r.storage,
                "keep_state": r.keep_state,
                "secrets": r.secrets,
            }
            for r, size in zip(retired, sizes, strict=True)
            if size <= MAX_RETIRED_NETWORK
        ],
        retired_chains=[old for old in chains if old not in policy.chain_digests][:MAX_RETIRED],
    )
    return App(crypto.sign(signer, record))
