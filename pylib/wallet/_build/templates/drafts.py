"""What the readers of templates give: functions in Lambda's terms, and what they had to drop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from wallet._errors import WalletError

LAYERS = "its layers: list their packages as requirements, and copy their code into its folder"
RIGHTS = "its policies and role: it has no AWS credentials but those that you give it as secrets"
STREAMED = "streamed replies are not supported, so the caller gets the whole body at once"
_MAX_TEXT = 64 << 10
_MAX_STEPS = 500_000
_MAX_DEPTH = 64


class Unresolved(Exception):
    """A value that only a deployment to AWS would know. The message says what it refers to."""

    def __init__(self, what: str, *, is_secret: bool = False, variable: str | None = None) -> None:
        super().__init__(what[:120])
        self.is_secret = is_secret
        # The environment variable that it would have come from.
        self.variable = variable


@dataclass
class Draft:
    """One function. `settings` has any of path, handler, runtime, memory and timeout."""

    name: str
    settings: dict[str, str] = field(default_factory=dict)
    env: dict[str, str | Unresolved] = field(default_factory=dict)
    patterns: list[str] = field(default_factory=list)
    is_arm: bool = False
    has_snap_start: bool = False
    # Why it cannot run on Wallet at all, and what else of it was not carried over.
    refusal: str | None = None
    notes: list[str] = field(default_factory=list)

    def take(self, key: str, label: str, read: Callable[[], str | None]) -> None:
        """Set the setting `key` to what `read` finds under the template's `label`, if anything."""
        try:
            if (value := read()) is not None:
                self.settings[key] = value
        except Unresolved as what:
            if key in ("path", "handler"):
                self.refusal = self.refusal or f"its {label} depends on {what}"
            else:
                self.notes.append(f"its {label} depends on {what}, so Wallet's default holds")

    def take_variable(self, name: str, read: Callable[[], str | None]) -> None:
        try:
            if (value := read()) is not None:
                self.env[name] = value
        except Unresolved as what:
            self.env[name] = what


@dataclass
class Reading:
    """A whole template."""

    functions: list[Draft] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Budget:
    """Bounds the work of following references, which can form circles or multiply."""

    def __init__(self) -> None:
        self._steps = self._depth = 0

    @contextmanager
    def step(self) -> Iterator[None]:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise WalletError(f"the template's references take over {_MAX_STEPS:,} steps to follow")
        if self._depth >= _MAX_DEPTH:
            raise WalletError(
                f"the template's references form a circle, or are over {_MAX_DEPTH} deep"
            )
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1


def joined(parts: Iterator[str], separator: str = "") -> str:
    """`separator.join(parts)`, within the limit on a value."""
    taken, size = [], 0
    for part in parts:
        taken.append(part)
        if (size := size + len(part) + len(separator)) > _MAX_TEXT:
            raise WalletError(f"a value in the template is over {_MAX_TEXT >> 10} KiB")
    return separator.join(taken)


def as_text(value: Any) -> str | None:
    if isinstance(value, dict | list):
        raise Unresolved("a list or a mapping where text belongs")
    return None if value is None else str(value)


def table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def listed(names: Any) -> str:
    """Some of `names`, for a note."""
    shown = [f"{name:.60}" for name in dict.fromkeys(map(str, names))]
    return ", ".join(shown[:12]) + (f" and {len(shown) - 12} more" if len(shown) > 12 else "")
