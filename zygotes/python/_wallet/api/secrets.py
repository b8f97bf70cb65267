"""Has the I/O trustlet use a secret that the function knows by its handle (docs/secrets.md)."""

import os
from typing import Any

__all__ = ["SecretError", "equal", "sign_jwt", "verify_jwt"]

# Of abi/src/io.rs.
_HANDLES, _SECRETS = 12, 13
_RESULT = 8
_MOST = 64 << 10


class SecretError(ValueError):
    """The handle is not for this operation, or the token is not valid."""


def sign_jwt(
    key: str,
    claims: dict[str, Any],
    algorithm: str | None = None,
    header: dict[str, Any] | None = None,
) -> str:
    """A token with `claims`, signed by the secret with the handle `key`."""
    token: str = _operate(
        "sign_jwt", key=key, claims=claims, algorithm=algorithm, header=header or {}
    )
    return token


def verify_jwt(
    key: str | dict[str, Any], token: str, audience: str | None = None, issuer: str | None = None
) -> dict[str, Any]:
    """The claims of `token`, if `key` signed it and it is valid now.

    `key` is a secret's handle, or public: a key or certificate in PEM, a JWK or a JWK set.
    """
    if isinstance(key, dict):
        from _wallet.importer import standard

        key = standard("json").dumps(key)
    claims: dict[str, Any] = _operate(
        "verify_jwt", key=key, token=token, audience=audience, issuer=issuer
    )
    return claims


def equal(a: str, b: str) -> bool:
    """Whether the two stand for the same text. Each is a handle or a plain string."""
    return _operate("equal", a=a, b=b) is True


def _operate(operation: str, **arguments: object) -> Any:
    from _wallet.importer import standard

    json = standard("json")
    request = json.dumps({"operation": operation, **arguments}, allow_nan=False).encode()
    if len(request) > _MOST // 2:
        raise SecretError(f"the arguments of {operation} are over {_MOST // 2} bytes")
    try:
        answer = json.loads(_ask(_SECRETS, request))
    except PermissionError:
        raise PermissionError(
            "wallet.secrets works only during a request, in a function that has `secrets` or "
            "`secret_input` in wallet.toml"
        ) from None
    if "error" in answer:
        raise SecretError(answer["error"])
    return answer["result"]


def _ask(kind: int, data: bytes = b"") -> bytes:
    relay = os.open("/dev/wallet/relay", os.O_RDWR)
    try:
        os.write(relay, kind.to_bytes(16, "little") + data)
        return os.read(relay, _MOST)[_RESULT:]
    finally:
        os.close(relay)
