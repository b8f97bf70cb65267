"""A release before it has keys or a version: its rules, and where its files are."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from wallet._artifacts.built import BuiltApp, BuiltFunction
from wallet._errors import WalletError
from wallet._formats import crypto
from wallet._formats.chain import Chain
from wallet._formats.messages import IO_FUNCTION
from wallet._formats.policy import Access, AppLimits, Policy, Rule
from wallet._provider import io_function, provisioning
from wallet._provider.roster import READABLE


@dataclass(frozen=True)
class Contents:
    # Without the I/O trustlet's, which depends on the app key.
    rules: tuple[Rule, ...]
    chains: tuple[Chain, ...]
    limits: AppLimits
    access: Access
    io_zygote: bytes | None
    # The names of the provider's secrets that each function with secrets may use.
    grants: Mapping[str, Collection[str]]
    # Each takes a measurement.
    archive: Callable[[bytes], bytes]
    image: Callable[[bytes], Path]

    @classmethod
    def of(cls, built: BuiltApp) -> Self:
        functions = built.functions.values()
        return cls(
            tuple(map(_rule, functions)),
            built.chains,
            built.limits,
            built.access,
            built.io.measurement if built.io else None,
            {each.name: each.secrets for each in functions if each.secrets is not None},
            {each.measurement: each.archive for each in functions}.__getitem__,
            {each.measurement: each.image for each in built.zygotes}.__getitem__,
        )

    @property
    def secrets(self) -> tuple[str, ...]:
        """As a roster names them."""
        by_handle = {name for names in self.grants.values() for name in names}
        read = {name + READABLE for rule in self.rules for name in rule.readable}
        return tuple(sorted(by_handle | read))

    def policy(
        self,
        signer: bytes,
        version: int,
        app_key: crypto.PrivateKey,
        earlier: Mapping[str, tuple[bytes, ...]],
    ) -> Policy:
        """`earlier` has the measurements that each function once had."""
        rules = [replace(rule, earlier=earlier.get(rule.name, rule.earlier)) for rule in self.rules]
        authority = b""
        if self.io_zygote:
            archive, authority = io_function.archive(self.rules, self.grants, app_key)
            rules.append(io_function.rule(self.io_zygote, archive))
        public = crypto.public_bytes(app_key)
        return Policy(
            signer, version, public, tuple(rules), self.chains, self.limits, authority, self.access
        )

    def bundle(self, app: bytes, app_key: crypto.PrivateKey, rule: Rule) -> bytes:
        if rule.name == IO_FUNCTION:
            archive, _ = io_function.archive(self.rules, self.grants, app_key)
        else:
            archive = self.archive(rule.function)
        return provisioning.bundle(app, app_key, rule, archive)


def placed(policy: Policy, only: Collection[str] | None) -> list[Rule]:
    """The functions that a node gets. One with secrets brings the I/O trustlet's."""
    rules = [r for r in policy.rules if r.name != IO_FUNCTION and (only is None or r.name in only)]
    return [*rules, policy.functions[IO_FUNCTION]] if any(r.secrets for r in rules) else rules


def check_placeable(contents: Contents, only: Collection[str] | None) -> None:
    known = [rule.name for rule in contents.rules]
    for name in only or ():
        if name not in known:
            raise WalletError(
                f"the app has no function {name!r:.80} to place, only: {', '.join(known)}"
            )


def secret_values(built: BuiltApp) -> dict[str, dict[str, Any]]:
    """As a roster has them. `built` has read its values."""
    values, listed = built.secrets.values, dict[str, dict[str, Any]]()
    for secret in built.secrets.declared:
        assert values is not None
        entry: dict[str, Any] = {"value": values[secret.name]}
        if secret.readable:
            listed[secret.name + READABLE] = entry
        else:
            uses = {key: list(getattr(secret, key)) for key in ("hosts", "operations", "headers")}
            listed[secret.name] = entry | uses
    return listed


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
        readable=function.readable,
    )
