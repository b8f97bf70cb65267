"""A provider's policy: which functions may run with an app's data, and within what limits."""

import re
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

from wallet._errors import WalletError
from wallet._protocol import crypto
from wallet._protocol.messages import POLICY
from wallet._protocol.network import check_pattern
from wallet._protocol.records import Refused

MAX_FUNCTIONS = 256
MAX_PATTERNS = 64
MAX_NETWORK = 16 << 10
MAX_BODY = 256 << 20
_MAX_NUMBER = (1 << 64) - 1

# A function's `name`, `zygote` and `function`.
Stage = dict[str, str | bytes]


@dataclass(frozen=True)
class Rule:
    """What a policy says of one function. Sizes are in bytes, the deadline in milliseconds."""

    name: str
    zygote: bytes
    function: bytes
    entry: bool = True
    memory: int = 1 << 30
    deadline: int = 300_000
    request: int = MAX_BODY
    reply: int = MAX_BODY
    # The `host:port` patterns that it may reach.
    network: tuple[str, ...] = ()
    storage: bool = False

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,64}", self.name):
            raise WalletError(
                f"the function name {self.name[:80]!r} is not 1 to 64 of A-Z a-z 0-9 . _ -"
            )
        for key in ("memory", "deadline", "request", "reply"):
            most = MAX_BODY if key in ("request", "reply") else _MAX_NUMBER
            if not 1 <= getattr(self, key) <= most:
                raise WalletError(f"the {key} limit of {self.name} is not from 1 to {most}")
        if len(self.network) > MAX_PATTERNS:
            raise WalletError(f"{self.name} has more than {MAX_PATTERNS} network patterns")
        for pattern in self.network:
            check_pattern(pattern)

    @classmethod
    def decode(cls, keys: dict[str, Any]) -> Self:
        fields: dict[str, Any] = {**keys, "network": tuple(keys["network"])}
        return cls(**fields)

    @property
    def stage(self) -> Stage:
        """How a receipt or a bundle's head names this function."""
        return {"name": self.name, "zygote": self.zygote, "function": self.function}

    @property
    def network_size(self) -> int:
        return sum(len(pattern) + 1 for pattern in self.network)

    def covers(self, other: Self) -> bool:
        """Whether `other` is the same code, with no right that this lacks. Limits do not count."""
        return (
            other.stage == self.stage
            and other.entry <= self.entry
            and other.storage <= self.storage
            and set(other.network) <= set(self.network)
        )


@dataclass(frozen=True)
class Policy:
    signer: bytes
    version: int
    app_key: bytes
    rules: tuple[Rule, ...]

    def __post_init__(self) -> None:
        if self.version < 1:
            raise WalletError("a policy's version is at least 1")
        if len(self.rules) > MAX_FUNCTIONS:
            raise WalletError(f"an app has at most {MAX_FUNCTIONS} functions")
        if len(self.functions) != len(self.rules):
            raise WalletError("two functions have the same name")
        if sum(rule.network_size for rule in self.rules) > MAX_NETWORK:
            raise WalletError(f"the network patterns of all functions exceed {MAX_NETWORK} bytes")

    @classmethod
    def decode(cls, record: bytes, what: str) -> Self:
        keys = POLICY.decode(record, what)
        crypto.public_key(keys["app_key"], what)
        try:
            rules = tuple(map(Rule.decode, keys.pop("functions")))
            return cls(**keys, rules=rules)
        except WalletError as error:
            raise Refused(what, str(error)) from error

    @cached_property
    def record(self) -> bytes:
        return POLICY.encode(
            signer=self.signer,
            version=self.version,
            app_key=self.app_key,
            functions=[asdict(rule) | {"network": list(rule.network)} for rule in self.rules],
        )

    @cached_property
    def digest(self) -> bytes:
        return crypto.digest(self.record)

    @cached_property
    def app(self) -> bytes:
        return crypto.digest(self.signer)

    @cached_property
    def functions(self) -> dict[str, Rule]:
        return {rule.name: rule for rule in self.rules}

    def covers(self, rule: Rule) -> bool:
        return rule.name in self.functions and self.functions[rule.name].covers(rule)
