"""Where a secret may go, and the handle that stands for a caller's in an event."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from secrets import token_bytes

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from wallet._errors import WalletError
from wallet._formats.network import check_pattern
from wallet._formats.policy import MAX_PATTERNS, Plan

# These send the value or a signature to a host.
SENDING = ("header", "url", "body", "sigv4")
OPERATIONS = (*SENDING, "jwt-sign", "jwt-verify", "compare")
MAX_INPUT_SECRET = 4 << 10
_DEFAULT_OPERATIONS = ("header", "url", "body")
_PADDING = 64
_NONCE = 12
_MAX_SEALED = 0xFFFF


def destination(host: str) -> str:
    """The pattern for one of a secret's hosts. Without a port, it has that of HTTPS."""
    pattern = host if ":" in host else f"{host}:443"
    if "/" in pattern:
        raise WalletError(f"{host[:300]!r} is a URL: give only its host, and its port if not 443")
    check_pattern(pattern)
    if pattern.startswith("*:"):
        raise WalletError("a secret is for named hosts, not for *")
    return pattern


def check_operation(operation: str) -> str:
    if operation not in OPERATIONS:
        raise WalletError(f"{operation!r:.80} is not one of {', '.join(OPERATIONS)}")
    return operation


@dataclass(frozen=True, init=False, repr=False)
class Secret:
    """A text in an event that the function gets only a handle for, which ends with the request.

    The I/O trustlet sends it only to `hosts`, by default those that the app file lets the function
    reach, and only by `operations`, by default in a request's headers, URL or body.
    """

    _value: str
    _hosts: tuple[str, ...] | None
    _operations: tuple[str, ...]

    def __init__(
        self,
        value: str,
        hosts: Iterable[str] | None = None,
        operations: Iterable[str] | None = None,
    ) -> None:
        if not _is_text(value) or not 0 < len(value.encode()) <= MAX_INPUT_SECRET:
            raise WalletError(f"a secret is a text of 1 to {MAX_INPUT_SECRET} bytes")
        listed = None if hosts is None else tuple(map(destination, _texts(hosts, "hosts")))
        wanted = _DEFAULT_OPERATIONS if operations is None else _texts(operations, "operations")
        if "sigv4" in wanted:
            raise WalletError("sigv4 is only for a secret that the app declares")
        vars(self).update(
            _value=value, _hosts=listed, _operations=tuple(map(check_operation, wanted))
        )

    def __repr__(self) -> str:
        return "<Secret>"


def _is_text(value: object) -> bool:
    return isinstance(value, str) and value.encode(errors="replace").decode() == value


def _texts(given: object, what: str) -> list[str]:
    if isinstance(given, Iterable) and not isinstance(given, str | dict):
        texts = list(given)
        if len(texts) <= MAX_PATTERNS and all(isinstance(text, str) for text in texts):
            return texts
    raise WalletError(f"a secret's {what} are a list of at most {MAX_PATTERNS} texts")


class Concealer:
    """Makes the handles of one request to `plan`, whose I/O trustlets get `key`."""

    def __init__(self, plan: Plan, key: bytes) -> None:
        self._plan, self._key = plan, key
        self._handles: dict[Secret, str] = {}

    def __call__(self, secret: Secret) -> str:
        if secret not in self._handles:
            self._handles[secret] = self._seal(secret)
        return self._handles[secret]

    def _seal(self, secret: Secret) -> str:
        if not any(rule.secrets for rule in self._plan.rules):
            raise WalletError(
                f"{self._plan.name} takes no secrets: its provider has not set `secret_input`"
            )
        hosts = self._reachable(secret) if secret._hosts is None else secret._hosts
        rules = {"value": secret._value, "hosts": hosts, "operations": secret._operations}
        plain = json.dumps(rules, ensure_ascii=False, separators=(",", ":")).encode()
        nonce, padding = token_bytes(_NONCE), b" " * (-len(plain) % _PADDING)
        sealed = nonce + AESGCM(self._key).encrypt(nonce, plain + padding, None)
        assert len(sealed) <= _MAX_SEALED
        return f"wallet-input-{len(sealed):04x}{sealed.hex()}"

    def _reachable(self, secret: Secret) -> tuple[str, ...]:
        if set(SENDING).isdisjoint(secret._operations):
            return ()
        hosts = {host: None for rule in self._plan.rules if rule.secrets for host in rule.network}
        # Under a wildcard, anyone may be able to get a name, as with a bucket.
        if len(hosts) > MAX_PATTERNS or any(host.startswith("*") for host in hosts):
            raise WalletError(
                f"{self._plan.name} can reach too many hosts to send a secret to them all: "
                "give the secret its `hosts`"
            )
        return tuple(hosts)
