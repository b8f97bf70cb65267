"""Saved receipts, which anyone can check offline against an app file."""

import warnings
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

from wallet._attestation import Verified
from wallet._attestation.platform import Platform, listed
from wallet._client.app import App
from wallet._client.evidence import Attested, TestRoot, load_test_root, verify_evidence
from wallet._client.hops import Hop, follow
from wallet._errors import VerificationError
from wallet._formats import crypto, values
from wallet._formats.chain import MAX_STAGES
from wallet._formats.messages import ID, RECEIPT_FILE, RETURNED
from wallet._formats.policy import Policy, Rule
from wallet._formats.records import DIGEST, Refused, split
from wallet._system import files

_WHAT = "receipt"
RETIRED = (
    "RETIRED: the provider has since replaced or withdrawn the code or the rights with which {} ran"
)
UNDER_FLOOR = "UNDER THE FLOOR: the host could have forged this receipt, through a published break"


@dataclass(frozen=True)
class Proved:
    """What a receipt that passed shows."""

    # The report of each monitor that ran stages, in order, with its firmware and TCB.
    monitors: tuple[Verified, ...]
    # The policy that was in force, which may be older than the app file's.
    policy: Policy
    # The functions that ran, in order.
    stages: tuple[Rule, ...]
    # The function or chain that was called.
    name: str
    # Whether `policy` is older than the app file's.
    earlier: bool
    # Whether the app file lists what ran, or its rights, only as retired.
    retired: bool
    # The name and the id in the caller's credential, or None if it had none.
    caller: str | None
    caller_id: str | None
    # How the caller, the function and the provider's records know the request.
    request: str
    # For each monitor, the version of the app's secrets and revocations. 0 if it is not known.
    rosters: tuple[int, ...]
    # What the functions say that they read from storage, and how many reads that stands for.
    reads: tuple[bytes, ...]
    read_count: int

    @property
    def monitor(self) -> Verified:
        """The last monitor, or the last emulated one: a chain is as weak as that."""
        return max(reversed(self.monitors), key=lambda monitor: monitor.emulated)


class Receipt:
    """The monitors' signed word that a function or chain turned one input into one output.

    It holds the salts, so whoever has it can test guesses of the input and the output.
    """

    def __init__(self, data: bytes) -> None:
        self._file = RECEIPT_FILE.decode(data, _WHAT)

    @classmethod
    def _of(cls, policy: Policy, hops: list[Hop], input_salt: bytes, output_salt: bytes) -> Self:
        """That of a call. Most are never saved, so it is encoded only then."""
        receipt = cls.__new__(cls)
        receipt._file = {
            "policy": policy.record,
            "proofs": [
                {"proof": hop.proof, "certificates": list(hop.monitor.verified.chain)}
                for hop in hops
            ],
            "input_salt": input_salt,
            "output_salt": output_salt,
        }
        return receipt

    @classmethod
    def load(cls, path: files.StrPath) -> Self:
        """Reads a receipt, which proves nothing until `verify` passes."""
        return cls(files.read(path, _WHAT))

    def save(self, path: files.StrPath) -> None:
        files.write(path, bytes(self), _WHAT)

    def __bytes__(self) -> bytes:
        return RECEIPT_FILE.encode(**self._file)

    def verify(
        self,
        app: App,
        *,
        function: str | None = None,
        input: Any = ...,
        output: Any = ...,
        test_root: TestRoot = None,
        at: datetime | None = None,
        exact: bool = False,
    ) -> Proved:
        """Checks the receipt offline, and that it is of the `function`, `input` and `output` given.

        Unless `exact`, it may be from an earlier policy, for code and rights that `app` lists as
        current or, with a warning, retired. Certificates must be valid `at` then, by default now.
        """
        if not 1 <= len(self._file["proofs"]) <= MAX_STAGES:
            raise Refused(_WHAT, f"it does not have from 1 to {MAX_STAGES} parts")
        root, at = load_test_root(test_root), at or datetime.now(UTC)
        hops = [_authenticate(part, app, root, at) for part in self._file["proofs"]]
        first, last = hops[0].claims, hops[-1].claims
        policy = self._policy(first, app._policy, exact)
        stages = follow(hops, policy)
        salts = {"input": self._file["input_salt"], "output": self._file["output_salt"]}
        if first["salts"] != crypto.digest(*salts.values()):
            raise Refused(_WHAT, "its salts are not the ones that the monitor used")
        if last["status"] != RETURNED:
            raise Refused(_WHAT, "it records that the function failed")
        if function not in (None, first["name"]):
            raise Refused(_WHAT, f"it is of {first['name']!r}, not of {function!r}")
        for name, value, claims in (("input", input, first), ("output", output, last)):
            if value is ...:
                continue
            digests = (crypto.digest(salts[name], *e) for e in values.encodings(value, name))
            if claims[name] not in digests:
                raise Refused(_WHAT, f"it is for another {name} (the order of keys counts)")
        _check_listed(policy, first["name"], app)
        monitors = tuple(hop.monitor.verified for hop in hops)
        _check_floor(monitors, app._platform, app._platform if policy == app._policy else app._past)
        retired = _is_retired(policy, first["name"], app._policy)
        if retired:
            warnings.warn(RETIRED.format(first["name"]), stacklevel=2)
        return Proved(
            monitors,
            policy,
            stages,
            first["name"],
            policy != app._policy,
            retired,
            caller=first["caller"] or None,
            caller_id=first["caller_id"].hex() if first["caller"] else None,
            request=first["request"][:ID].hex(),
            rosters=tuple(hop.claims["roster"] for hop in hops),
            reads=split(b"".join(hop.claims["reads"] for hop in hops), DIGEST, _WHAT),
            read_count=sum(hop.claims["read_count"] for hop in hops),
        )

    def _policy(self, claims: dict[str, Any], trusted: Policy, exact: bool) -> Policy:
        if claims["policy"] != crypto.digest(self._file["policy"]):
            raise Refused(_WHAT, "its policy is not the one that was in force")
        # A monitor loads a policy only under its signer's signature, so that needs no second check.
        policy = Policy.decode(self._file["policy"], _WHAT)
        if policy.app != trusted.app:
            raise Refused(_WHAT, f"it is for another app, {policy.app.hex()}")
        if policy != trusted and (exact or policy.version >= trusted.version):
            raise Refused(
                _WHAT,
                f"it was made under another policy (version {policy.version}) than the app file's "
                f"(version {trusted.version})",
            )
        return policy


def _authenticate(part: dict[str, Any], app: App, test_root: bytes | None, at: datetime) -> Hop:
    chain = tuple(part["certificates"])

    def appraise(evidence: bytes) -> Attested:
        try:
            # The verifier's own app file says which monitors count. Were the receipt to say it, the
            # provider could name a monitor of its own making.
            monitor = verify_evidence(evidence, chain, app._platform, test_root=test_root, at=at)
        except VerificationError as error:
            raise Refused(_WHAT, str(error)) from error
        if chain != monitor.verified.chain:
            raise Refused(_WHAT, "it holds other certificates than its report's chain")
        return monitor

    return Hop.of(part["proof"], appraise)


def _check_floor(monitors: tuple[Verified, ...], platform: Platform, least: Platform) -> None:
    """A floor that rose after a receipt was made does not change its verdict."""
    for monitor in monitors:
        try:
            least.check_past(monitor)
        except VerificationError as error:
            raise Refused(_WHAT, str(error)) from error
        if shortfalls := platform.unwaived(monitor):
            warnings.warn(f"{UNDER_FLOOR}: {listed(shortfalls)}", stacklevel=3)


def _is_retired(policy: Policy, name: str, current: Policy) -> bool:
    plan = policy.entries[name]
    if plan.is_chain and plan.digest not in current.chain_digests:
        return True
    return not all(map(current.covers, policy.involved(plan)))


def _check_listed(policy: Policy, name: str, app: App) -> None:
    """A provider can sign an "earlier" policy with any code, rights and chains, at any time."""
    plan = policy.entries[name]
    for ran in policy.involved(plan):
        listed = [r for r in app._policy.rules + app._retired if r.stage == ran.stage]
        if not listed:
            raise Refused(_WHAT, "code ran that the app file lists neither as current nor retired")
        if not any(rule.covers(ran) for rule in listed):
            raise Refused(
                _WHAT,
                f"{ran.name} ran with wider network, storage, state, secret or entry rights than "
                "the app file lists for that code",
            )
    if plan.is_chain and plan.digest not in app._policy.chain_digests + app._retired_chains:
        raise Refused(_WHAT, "a chain ran that the app file lists neither as current nor retired")
