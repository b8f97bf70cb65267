"""JSON Web Tokens, with the rules and the refusals of zygotes/io/src/jwt.rs."""

import base64
import hmac
import json
import time
from contextlib import suppress
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa, utils
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from wallet._local import public_keys

_Object = dict[str, Any]
_SCHEMES = {"RS256": (padding.PKCS1v15(), SHA256()), "ES256": (ec.ECDSA(SHA256()),), "EdDSA": ()}
# ES256's signature is two numbers of this size.
_HALF = 32


class Refused(Exception):
    """The I/O trustlet would refuse, with this cause."""


def sign(key: str, claims: _Object, algorithm: str | None, header: _Object) -> str:
    secret, name = _key(key, algorithm)
    if algorithm not in (None, name):
        raise Refused(f"the key is for {name}, not for {algorithm}")
    _check_length(secret, name)
    parts = (
        json.dumps(part, ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode()
        for part in ({"typ": "JWT", **header, "alg": name}, claims)
    )
    signed = b".".join(map(_encode, parts))
    return (signed + b"." + _encode(_signature(secret, name, signed))).decode()


def verify(key: str, token: str, audience: str | None, issuer: str | None) -> _Object:
    header, claims, signature = _parse(token)
    if not _has_signed(key, header, token.rpartition(".")[0].encode(), signature):
        raise Refused("the token was not signed with this key")
    now = time.time()
    end, start = claims.get("exp", now + 1), claims.get("nbf", now)
    if type(end) not in (int, float) or now >= end:
        raise Refused("the token has expired")
    if type(start) not in (int, float) or now < start:
        raise Refused("the token is not valid yet")
    audiences = claims["aud"] if isinstance(claims.get("aud"), list) else [claims.get("aud")]
    if ("aud" in claims) if audience is None else (audience not in audiences):
        raise Refused("the token is for another audience")
    if issuer is not None and claims.get("iss") != issuer:
        raise Refused("the token is from another issuer")
    return claims


def _key(text: str, algorithm: str | None) -> tuple[Any, str]:
    """The key in `text`, and its algorithm: `algorithm` if that suits it."""
    if "-----BEGIN " not in text and '"kty"' not in text:
        return text.encode(), algorithm if algorithm in ("HS384", "HS512") else "HS256"
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        key = load_pem_private_key(text.encode(), None)
        is_p256 = isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name == "secp256r1"
        if isinstance(key, rsa.RSAPrivateKey) and 2048 <= key.key_size <= 4096:
            return key, "RS256"
        if is_p256 and "-----BEGIN PRIVATE KEY" in text:
            return key, "ES256"
        if isinstance(key, ed25519.Ed25519PrivateKey):
            return key, "EdDSA"
    raise Refused("the key is not RSA's, or P-256's or Ed25519's in PKCS #8")


def _signature(key: Any, algorithm: str, message: bytes) -> bytes:
    if isinstance(key, bytes):
        return hmac.digest(key, message, algorithm.replace("HS", "sha"))
    signature: bytes = key.sign(message, *_SCHEMES[algorithm])
    if algorithm == "ES256":
        return b"".join(half.to_bytes(_HALF) for half in utils.decode_dss_signature(signature))
    return signature


def _check_length(key: Any, algorithm: str) -> None:
    if isinstance(key, bytes) and len(key) < (least := int(algorithm[2:]) // 8):
        raise Refused(f"the key is too short: {algorithm} needs one of at least {least} bytes")


def _has_signed(text: str, header: _Object, message: bytes, signature: bytes) -> bool:
    keys, algorithm = public_keys.parse(text), header["alg"]
    secret, name = _key(text, algorithm) if keys is None else (None, None)
    if algorithm not in (public_keys.ALGORITHMS if name is None else (name,)):
        raise Refused("the token has an algorithm that is not the key's")
    _check_length(secret, algorithm)
    if isinstance(secret, bytes):
        return signature == _signature(secret, algorithm, message)
    keys = [secret.public_key()] if secret else keys
    return any(public_keys.has_made(key, header, message, signature) for key in keys or ())


def _parse(token: str) -> tuple[_Object, _Object, bytes]:
    """The header, claims and signature of a token that has not been verified."""
    with suppress(ValueError):
        header, claims, signature = parts = [_decode(part) for part in token.split(".")]
        # The decoder skips what is not base64.
        is_exact = b".".join(map(_encode, parts)) == token.encode()
        match json.loads(header), json.loads(claims):
            case {"alg": str()} as said, dict(found) if is_exact and "crit" not in said:
                return dict(said), found, signature
    raise Refused("the token is malformed")


def _encode(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")


def _decode(text: str) -> bytes:
    return base64.urlsafe_b64decode(f"{text}==")
