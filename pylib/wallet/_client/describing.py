"""An app file in words, for someone who decides whether to trust it."""

from collections.abc import Iterable, Iterator

from wallet._client.app import App
from wallet._formats.policy import Rule

_READERS = {
    "nobody": "nobody reads what functions print, or why they fail",
    "provider": "THE PROVIDER reads what functions print and why they fail, perhaps your data",
    "caller": "each caller reads what its request printed, and why it failed",
}


def describe(app: App) -> Iterator[str]:
    policy, access = app._policy, app._policy.access
    zygotes = "may be shared with other apps" if access.share_zygote else "started for it alone"
    yield from _rows(
        [
            ("app", app.id),
            ("release", str(app.version)),
            ("callers", "ANYONE" if access.public else "only those with a credential"),
            ("logs", _READERS[access.logs]),
            ("zygotes", zygotes),
            *app._platform.describe(),
            (
                "limits",
                f"{policy.limits.memory:,} bytes, {policy.limits.requests} requests at once",
            ),
            *(("retired", f"{rule.name} {rule.function.hex()}") for rule in app._retired),
        ]
    )
    for rule in policy.rules:
        yield _heading(rule.name, rule.entry)
        yield from _rows(_function(rule), "  ")
    for chain in policy.chains:
        yield _heading(chain.name, chain.entry)
        yield from _rows([("chain", ", ".join(step.function for step in chain.steps))], "  ")


def _heading(name: str, entry: bool) -> str:
    return name if entry else f"{name} (not an entry point)"


def _function(rule: Rule) -> Iterator[tuple[str, str]]:
    yield from (("function", rule.function.hex()), ("zygote", rule.zygote.hex()))
    yield "network", ", ".join(rule.network) or "none"
    rights = {"storage": rule.storage, "kept state": rule.keep_state, "secrets": rule.secrets}
    yield "rights", ", ".join(name for name, has in rights.items() if has) or "none"
    if rule.readable:
        yield "readable", f"{', '.join(rule.readable)}: secrets whose values the function holds"
    yield "limits", f"{rule.memory:,} bytes, {rule.deadline / 1000:g} s, {rule.processes} processes"
    yield "sizes", f"{rule.request:,} bytes in, {rule.reply:,} out, {rule.object:,} to a next stage"
    for code in rule.earlier:
        yield "earlier", f"{code[len(rule.zygote) :].hex()}, whose sealed state it opens"


def _rows(rows: Iterable[tuple[str, str]], indent: str = "") -> Iterator[str]:
    return (f"{indent}{label:<9} {text}" for label, text in rows)
