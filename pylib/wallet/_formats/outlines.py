"""Reads what is in clear in a provider's messages, so that a node can keep track of its apps.

Nothing is verified here, so a message counts only once the monitor has taken it.
"""

import hashlib
from dataclasses import dataclass, replace
from typing import Any, Self

import cbor2

from wallet._formats.messages import APP, POLICY, PROVISION, ROSTER
from wallet._formats.records import DIGEST, Refused, decode_exact, split
from wallet._formats.routing import bundle_id

_WHAT = "policy"


@dataclass(frozen=True)
class Listed:
    """A function of a release."""

    zygote: bytes
    bundle: bytes
    # The digest of its code, limits and rights.
    terms: bytes
    secrets: bool
    # The digest of the app's readable secrets, or None if it reads none.
    values: bytes | None

    @property
    def identity(self) -> bytes:
        """Equal in two releases if one snapshot can serve both."""
        return self.terms + (self.values or b"")


@dataclass(frozen=True)
class Release:
    app: bytes
    digest: bytes
    version: int
    # The version of the roster that it was staged for.
    staged_for: int
    share_zygote: bool
    # How many of the app's requests may be in progress at once.
    requests: int
    functions: dict[str, Listed]
    # The function of each stage of each chain.
    chains: dict[str, list[str]]

    def reading(self, values: bytes) -> Self:
        """Under a roster, whose readable secrets replace those that it had."""
        functions = {
            name: each if each.values is None else replace(each, values=values)
            for name, each in self.functions.items()
        }
        return replace(self, functions=functions)


@dataclass(frozen=True)
class Roster:
    app: bytes
    version: int
    # With none, it is a withdrawal.
    releases: tuple[bytes, ...]
    # The digest of its readable secrets.
    values: bytes


def outline(message: bytes) -> Release | Roster:
    """Of a provision or a roster."""
    record = unverified(message, _WHAT)
    if ROSTER.describes(record):
        keys = ROSTER.decode(record, _WHAT)
        releases = split(keys["releases"], DIGEST, _WHAT)
        return Roster(_hash(keys["signer"]), keys["version"], releases, _hash(keys["readable"]))
    provision = PROVISION.decode(record, _WHAT)
    policy = POLICY.decode(provision["policy"], _WHAT)
    names = [function["name"] for function in policy["functions"]]
    places = (stage["function"] for chain in policy["chains"] for stage in chain["stages"])
    if any(place >= len(names) for place in places):
        raise Refused(_WHAT, "a chain names a function that the policy does not have")
    return Release(
        _hash(policy["signer"]),
        _hash(provision["policy"]),
        policy["version"],
        provision["version"],
        policy["share_zygote"],
        policy["requests"],
        {
            rule["name"]: _listed(rule, policy, provision["readable"])
            for rule in policy["functions"]
        },
        {
            chain["name"]: [names[stage["function"]] for stage in chain["stages"]]
            for chain in policy["chains"]
        },
    )


def pinned_by(app_file: bytes) -> bytes:
    """The digest of an app file's policy."""
    return _hash(APP.decode(unverified(app_file, "app file"), "app file")["policy"])


def unverified(message: bytes, what: str) -> bytes:
    """The record in a signed message."""
    match decode_exact(message[1:], what):
        case [_, _, bytes(record), _]:
            return record
    raise Refused(what, "it is not a signed record")


def _listed(rule: dict[str, Any], policy: dict[str, Any], readable: bytes) -> Listed:
    bundle = bundle_id(_hash(policy["app_key"]), rule["name"], rule["zygote"], rule["function"])
    own = [value for key, value in rule.items() if key not in ("entry", "earlier")]
    shared = [policy[key] for key in ("share_zygote", "memory", "requests")]
    authority = rule["secrets"] and policy["authority"]
    terms = _hash(cbor2.dumps([bundle, own, shared, authority]))
    return Listed(
        rule["zygote"],
        bundle,
        terms,
        rule["secrets"],
        _hash(readable) if rule["readable"] else None,
    )


def _hash(data: bytes) -> bytes:
    return hashlib.sha384(data).digest()
