"""Finds an app's newer file, and what it asks its caller to trust that the earlier one did not."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from wallet._client.app import App
from wallet._client.node import Node
from wallet._errors import WalletError
from wallet._formats.policy import Policy, Rule

_RIGHTS = {"storage": "storage", "keep_state": "kept state", "secrets": "secrets"}


def newer(app: App, nodes: Sequence[Node]) -> App | None:
    """The latest file of `app` that any of `nodes` has, unless that would be a step back."""
    offered = []
    for node in nodes:
        with suppress(WalletError):
            offered.append(App.fetch(node, app.id))
    return max((each for each in offered if follows(each, app)), key=_issued, default=None)


def follows(new: App, old: App) -> bool:
    return new.id == old.id and new._issued > old._issued and new.version >= old.version


def widenings(new: App, old: App) -> list[str]:
    """Each way in which `new` lets a caller's data go further than `old` does. Code is not one."""
    found = new._platform.widenings(old._platform)
    now, before = new._policy.access, old._policy.access
    if now.logs not in ("nobody", before.logs):
        found.append(f"logs that the {now.logs} reads")
    if now.public > before.public:
        found.append("calls by anyone")
    if now.share_zygote > before.share_zygote:
        found.append("a zygote shared with other apps")
    for name, plan in new._policy.entries.items():
        # A new entry point is compared with the whole app, and any other with what it ran before.
        earlier = old._policy.entries[name].rules if name in old._policy.entries else None
        for rule in dict.fromkeys(plan.rules):
            found += _wider_rights(rule, earlier or old._policy.rules, old._policy)
    return list(dict.fromkeys(found))


def _wider_rights(rule: Rule, earlier: Sequence[Rule], policy: Policy) -> Iterator[str]:
    # In a chain, one stage's rights are no reason to give them to another.
    same = policy.functions.get(rule.name)
    earlier = [same] if same in earlier and same else earlier
    for right, words in _RIGHTS.items():
        if getattr(rule, right) and not any(getattr(each, right) for each in earlier):
            yield f"{words} for {rule.name}"
    for name in rule.readable:
        if not any(name in each.readable for each in earlier):
            yield f"the readable secret {name} for {rule.name}"
    for pattern in rule.network:
        if not any(pattern in each.network for each in earlier):
            yield f"connections from {rule.name} to {pattern}"


def _issued(app: App) -> int:
    return app._issued
