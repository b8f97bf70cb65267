"""Answers `wallet.secrets` as zygotes/io/src/operations.rs does, from values that are in clear."""

import itertools
import json
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from wallet._errors import WalletError
from wallet._formats.secrets import Secret, check_operation
from wallet._local import public_keys, tokens
from wallet._local.tokens import Refused

MAX_SECRETS, MIN_VALUE, MAX_VALUE = 64, 8, 16 << 10
_MAX_INPUTS = 256
_DECLARED = re.compile(r"wallet-secret-[0-9a-f]{32}")
_HANDLE = re.compile(rf"{_DECLARED.pattern}|wallet-input-[0-9a-f]{{32}}")
_NO_PROOF = "a declared secret's handle cannot be what is checked"
_OPTIONAL = str | None
_TYPES = {"claims": dict, "header": dict}
_OPTIONS = ("algorithm", "audience", "issuer")


class _Held(NamedTuple):
    name: str
    value: str
    operations: tuple[str, ...]


class Vault:
    """An app's declared secrets, and those of its latest request's caller."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._declared: dict[str, _Held] = {}
        self._inputs: dict[str, _Held] = {}
        self._used: set[str] = set()

    def declare(self, name: str, value: str, operations: Iterable[str]) -> str:
        """The handle of the secret `name`, which it keeps if it is declared again."""
        if not isinstance(value, str) or not MIN_VALUE <= len(value.encode()) <= MAX_VALUE:
            raise WalletError(
                f"the secret {name} is not a text of {MIN_VALUE} to {MAX_VALUE} bytes"
            )
        held = _Held(name, value, tuple(map(check_operation, operations)))
        handle = next((key for key, each in self._declared.items() if each.name == name), None)
        if handle is None and len(self._declared) == MAX_SECRETS:
            raise WalletError(f"an app declares at most {MAX_SECRETS} secrets")
        handle = handle or f"wallet-secret-{next(self._numbers):032x}"
        self._declared[handle] = held
        return handle

    def new_request(self) -> Callable[[Secret], str]:
        """Forget the last caller's secrets. The result makes a handle for each of the next's."""
        self._inputs, self._used = {}, set()
        handles: dict[Secret, str] = {}

        def conceal(secret: Secret) -> str:
            # Its first four digits count the bytes after them, as a real one's do.
            handle = handles.setdefault(secret, f"wallet-input-000e{next(self._numbers):028x}")
            self._inputs[handle] = _Held("of the caller", secret._value, secret._operations)
            return handle

        return conceal

    def reveal(self, text: str) -> str:
        return _HANDLE.sub(lambda found: self._find(found[0], WalletError).value, text)

    def answer(self, call: bytes) -> bytes:
        """The answer to a call. Both are JSON."""
        arguments = json.loads(call)
        operate = getattr(self, f"_{arguments.pop('operation')}")
        try:
            for name, given in arguments.items():
                if not isinstance(given, _OPTIONAL if name in _OPTIONS else _TYPES.get(name, str)):
                    raise Refused(f"invalid type: {name} is a {type(given).__name__}")
            return json.dumps({"result": operate(**arguments)}).encode()
        except Refused as refusal:
            return json.dumps({"error": str(refusal)}).encode()

    def _sign_jwt(self, key: str, **arguments: Any) -> str:
        return tokens.sign(self._value(key, "jwt-sign"), **arguments)

    def _verify_jwt(self, key: str, token: str, **arguments: Any) -> dict[str, Any]:
        if _HANDLE.search(key):
            key = self._value(key, "jwt-verify")
        elif public_keys.parse(key) is None:
            raise Refused(
                "the key is not a secret's handle, a public key in PEM, a JWK or a JWK set"
            )
        if _DECLARED.match(token):
            raise Refused(_NO_PROOF)
        return tokens.verify(key, self._text(token, "jwt-verify"), **arguments)

    def _equal(self, a: str, b: str) -> bool:
        if _DECLARED.match(a) and _DECLARED.match(b):
            raise Refused(_NO_PROOF)
        return self._text(a, "compare") == self._text(b, "compare")

    def _text(self, given: str, operation: str) -> str:
        return self._value(given, operation) if _HANDLE.search(given) else given

    def _value(self, handle: str, operation: str) -> str:
        if not _HANDLE.fullmatch(handle):
            raise Refused("it takes a secret's handle, with no text around it")
        held = self._find(handle, Refused)
        if handle in self._inputs and handle not in self._used:
            if len(self._used) == _MAX_INPUTS:
                raise Refused(f"a request can use {_MAX_INPUTS} secrets of its caller's")
            self._used.add(handle)
        if operation not in held.operations:
            raise Refused(f'the secret {held.name} lacks the operation "{operation}"')
        return held.value

    def _find(self, handle: str, error: type[Exception]) -> _Held:
        if held := self._declared.get(handle) or self._inputs.get(handle):
            return held
        owner = "app" if _DECLARED.match(handle) else "request"
        raise error(f"a handle is not one of this {owner}'s")
