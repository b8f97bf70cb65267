"""A provider's policy: which functions may run with an app's data, and within what limits."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Self

import cbor2

from wallet._errors import WalletError
from wallet._formats import crypto
from wallet._formats.chain import MAX_ALL_STAGES, MAX_CHAINS, Chain, Step
from wallet._formats.messages import IO_FUNCTION, POLICY
from wallet._formats.network import check_pattern
from wallet._formats.records import DIGEST, Refused, split
from wallet._formats.released import POLICY_1
from wallet._formats.variables import check_secret_name

MAX_FUNCTIONS = 256
MAX_PATTERNS = 64
MAX_NETWORK = 16 << 10
MAX_BODY = 256 << 20
MAX_PROCESSES = 64
MAX_TIMEOUT = 3600  # seconds
MAX_AUTHORITY = 1 << 10
MAX_EARLIER = 64  # of one function
MAX_ALL_EARLIER = 512
MAX_RELEASES = 4  # of one app that serve at once
READERS = ("nobody", "provider", "caller")
_MAX_NUMBER = (1 << 64) - 1
_MOST = {
    "memory": _MAX_NUMBER,
    "deadline": _MAX_NUMBER,
    "request": MAX_BODY,
    "reply": MAX_BODY,
    "object": MAX_BODY,
    "processes": MAX_PROCESSES,
}

# A function's `name`, `zygote` and `function`.
Stage = dict[str, str | bytes]


def check_name(kind: str, name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,64}", name):
        raise WalletError(f"the {kind} name {name[:80]!r} is not 1 to 64 of A-Z a-z 0-9 . _ -")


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
    # What it may hand to another stage.
    object: int = MAX_BODY
    processes: int = MAX_PROCESSES
    # The `host:port` patterns that it may reach.
    network: tuple[str, ...] = ()
    storage: bool = False
    keep_state: bool = False
    # Whether it has handles of secrets, and so does its I/O through the I/O trustlet.
    secrets: bool = False
    # The names of the secrets whose values it gets.
    readable: tuple[str, ...] = ()
    # Zygotes and measurements, joined, that it once had, and whose sealed state it may open.
    earlier: tuple[bytes, ...] = ()

    def __post_init__(self) -> None:
        check_name("function", self.name)
        for key, most in _MOST.items():
            if not 1 <= getattr(self, key) <= most:
                raise WalletError(f"the {key} limit of {self.name} is not from 1 to {most}")
        if len(self.network) > MAX_PATTERNS:
            raise WalletError(f"{self.name} has more than {MAX_PATTERNS} network patterns")
        if len(self.earlier) > MAX_EARLIER:
            raise WalletError(f"{self.name} has more than {MAX_EARLIER} earlier measurements")
        for pattern in self.network:
            check_pattern(pattern)
        for name in self.readable:
            check_secret_name(name, readable=True)

    @classmethod
    def decode(cls, keys: dict[str, Any]) -> Self:
        earlier = split(keys.get("earlier", b""), 2 * DIGEST, "function")
        fields: dict[str, Any] = {**keys, "network": tuple(keys["network"]), "earlier": earlier}
        # Split as the monitor splits it.
        fields["readable"] = tuple(filter(None, keys.get("readable", "").split(" ")))
        return cls(**fields)

    @property
    def rights(self) -> dict[str, Any]:
        """As a record has them."""
        return {
            "network": list(self.network),
            "storage": self.storage,
            "keep_state": self.keep_state,
            "secrets": self.secrets,
            "readable": "".join(f"{name} " for name in self.readable),
        }

    @property
    def stage(self) -> Stage:
        """How a receipt or a bundle's head names this function."""
        return {"name": self.name, "zygote": self.zygote, "function": self.function}

    @property
    def network_size(self) -> int:
        return sum(len(pattern) + 1 for pattern in (*self.network, *self.readable))

    def covers(self, other: Self) -> bool:
        """Whether `other` is the same code, with no right that this lacks. Limits do not count."""
        return (
            other.stage == self.stage
            and other.entry <= self.entry
            and other.storage <= self.storage
            and other.keep_state <= self.keep_state
            and other.secrets <= self.secrets
            and set(other.readable) <= set(self.readable)
            and set(other.network) <= set(self.network)
        )


@dataclass(frozen=True)
class AppLimits:
    """What all of an app may use on one monitor: bytes, and requests in progress at once."""

    memory: int = 16 << 30
    requests: int = 256

    def __post_init__(self) -> None:
        for key, limit in asdict(self).items():
            if not 1 <= limit <= _MAX_NUMBER:
                raise WalletError(f"the app's {key} limit is not from 1 to {_MAX_NUMBER}")


@dataclass(frozen=True)
class Access:
    """Who gets something of an app beside its provider's certified callers. By default nobody."""

    # Whether a caller needs no credential.
    public: bool = False
    # Who reads what functions print, and why they fail.
    logs: str = "nobody"
    # Whether its functions may run on a started zygote that other such apps use.
    share_zygote: bool = False

    def __post_init__(self) -> None:
        if self.logs not in READERS:
            raise WalletError(f"logs are read by {', '.join(READERS)}, not by {self.logs!r:.40}")
        if (type(self.public), type(self.share_zygote)) != (bool, bool):
            raise WalletError("public and share_zygote are true or false")


@dataclass(frozen=True)
class Plan:
    """What a call of an entry point runs: each stage's function, and the values that it takes."""

    name: str
    rules: tuple[Rule, ...]
    inputs: tuple[tuple[int, ...], ...] = ((0,),)
    is_chain: bool = False

    @cached_property
    def request(self) -> int:
        """The limit of its input."""
        return min(
            r.request for r, taken in zip(self.rules, self.inputs, strict=True) if 0 in taken
        )

    @cached_property
    def deadline(self) -> int:
        return min(sum(rule.deadline for rule in self.rules), _MAX_NUMBER)

    @cached_property
    def digest(self) -> bytes:
        """Of its name, code and wiring: how an app file lists a retired chain."""
        return crypto.digest(cbor2.dumps([self.name, [r.stage for r in self.rules], self.inputs]))


@dataclass(frozen=True)
class Policy:
    signer: bytes
    version: int
    app_key: bytes
    rules: tuple[Rule, ...]
    chains: tuple[Chain, ...] = ()
    limits: AppLimits = AppLimits()
    # The certificate under which the I/O trustlet ends a function's TLS.
    authority: bytes = b""
    access: Access = Access()
    # The record of a policy in format 1, which only files hold.
    released: bytes = field(default=b"", repr=False)

    def __post_init__(self) -> None:
        if self.version < 1:
            raise WalletError("a policy's version is at least 1")
        if len(self.rules) > MAX_FUNCTIONS:
            raise WalletError(f"an app has at most {MAX_FUNCTIONS} functions")
        if len(self.functions) != len(self.rules):
            raise WalletError("two functions have the same name")
        if sum(rule.network_size for rule in self.rules) > MAX_NETWORK:
            raise WalletError(
                "the network patterns of all functions, with the names of their readable secrets, "
                f"exceed {MAX_NETWORK} bytes"
            )
        check_chains(self.chains, {rule.name: rule.keep_state for rule in self.rules})
        self._check_secrets()

    def _check_secrets(self) -> None:
        io = self.functions.get(IO_FUNCTION)
        stages = {step.function for chain in self.chains for step in chain.steps}
        if io and (io.entry or io.secrets or IO_FUNCTION in stages):
            raise WalletError(f"{IO_FUNCTION} cannot be an entry point or a stage, or have secrets")
        if any(rule.secrets for rule in self.rules) and not (io and self.authority):
            raise WalletError(f"a function with secrets needs {IO_FUNCTION} and an authority")
        if len(self.authority) > MAX_AUTHORITY:
            raise WalletError(f"the authority is longer than {MAX_AUTHORITY} bytes")

    @classmethod
    def decode(cls, record: bytes, what: str) -> Self:
        keys: dict[str, Any]
        if POLICY_1.describes(record):
            access = asdict(Access(public=True, logs="caller", share_zygote=True))
            keys = POLICY_1.decode(record, what) | access | {"released": record}
        else:
            keys = POLICY.decode(record, what)
        crypto.public_key(keys["app_key"], what)
        try:
            rules = tuple(map(Rule.decode, keys.pop("functions")))
            chains = tuple(_chain(chain, rules) for chain in keys.pop("chains"))
            limits = AppLimits(keys.pop("memory"), keys.pop("requests"))
            keys["access"] = Access(*map(keys.pop, ("public", "logs", "share_zygote")))
            return cls(**keys, rules=rules, chains=chains, limits=limits)
        except WalletError as error:
            raise Refused(what, str(error)) from error

    @cached_property
    def record(self) -> bytes:
        places = list(self.functions)
        return self.released or POLICY.encode(
            signer=self.signer,
            version=self.version,
            app_key=self.app_key,
            authority=self.authority,
            **asdict(self.access),
            **asdict(self.limits),
            functions=[
                asdict(rule) | rule.rights | {"earlier": b"".join(rule.earlier)}
                for rule in self.rules
            ],
            chains=[
                {
                    "name": chain.name,
                    "entry": chain.entry,
                    "stages": [
                        {"function": places.index(step.function), "inputs": list(step.inputs)}
                        for step in chain.steps
                    ],
                }
                for chain in self.chains
            ],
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

    @cached_property
    def entries(self) -> dict[str, Plan]:
        """The functions and chains that a user can call."""
        plans = [Plan(rule.name, (rule,)) for rule in self.rules if rule.entry]
        for chain in self.chains:
            if chain.entry:
                rules = tuple(self.functions[step.function] for step in chain.steps)
                inputs = tuple(step.inputs for step in chain.steps)
                plans.append(Plan(chain.name, rules, inputs, is_chain=True))
        return {plan.name: plan for plan in plans}

    def plan(self, name: str) -> Plan:
        if name not in self.entries:
            raise WalletError(
                f"the app has no entry point {name!r}, only: {', '.join(self.entries)}"
            )
        return self.entries[name]

    @cached_property
    def chain_digests(self) -> tuple[bytes, ...]:
        return tuple(plan.digest for plan in self.entries.values() if plan.is_chain)

    def involved(self, plan: Plan) -> tuple[Rule, ...]:
        """All that a call of `plan` can run: its stages, and an I/O trustlet if they have one."""
        has_io = any(rule.secrets for rule in plan.rules)
        return (*plan.rules, self.functions[IO_FUNCTION]) if has_io else plan.rules

    def covers(self, rule: Rule) -> bool:
        return rule.name in self.functions and self.functions[rule.name].covers(rule)


def check_chains(chains: Sequence[Chain], keeps_state: Mapping[str, bool]) -> None:
    """Checks an app's chains against each other, and against its functions, given by name."""
    if len(chains) > MAX_CHAINS or sum(len(chain.steps) for chain in chains) > MAX_ALL_STAGES:
        raise WalletError(
            f"an app has at most {MAX_CHAINS} chains, with {MAX_ALL_STAGES} stages in all"
        )
    names = set(keeps_state)
    for chain in chains:
        check_name("chain", chain.name)
        if chain.name in names:
            raise WalletError(f"the chain {chain.name} has the name of a function or another chain")
        names.add(chain.name)
        for step in chain.steps:
            if step.function not in keeps_state:
                raise WalletError(f"the chain {chain.name} names no function {step.function!r}")
            if keeps_state[step.function]:
                raise WalletError(
                    f"{step.function} keeps state, so it cannot be a stage of {chain.name}"
                )


def _chain(keys: dict[str, Any], rules: Sequence[Rule]) -> Chain:
    if any(stage["function"] >= len(rules) for stage in keys["stages"]):
        raise WalletError("a chain names a function that the policy does not have")
    steps = (Step(rules[s["function"]].name, tuple(s["inputs"])) for s in keys["stages"])
    return Chain(keys["name"], tuple(steps), keys["entry"])
