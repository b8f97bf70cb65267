"""An identity provider's public keys, with the rules of zygotes/io/src/public_key.rs."""

import base64
import json
from contextlib import suppress
from typing import Any

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa, utils
from cryptography.hazmat.primitives.serialization import load_der_public_key, load_pem_public_key

_HASHES = {"256": hashes.SHA256(), "384": hashes.SHA384(), "512": hashes.SHA512()}
_CURVES = {"256": ec.SECP256R1(), "384": ec.SECP384R1()}
ALGORITHMS = (*(kind + n for kind in ("RS", "PS") for n in _HASHES), "ES256", "ES384", "EdDSA")


def parse(text: str) -> list[Any] | None:
    """Each is a key, or the dict of a JWK. None if `text` has no public key."""
    with suppress(ValueError):
        match json.loads(text):
            case {"keys": [*keys]} if all(isinstance(k, dict) and "kty" in k for k in keys):
                return keys
            case {"kty": str()} as key:
                return [key]
    with suppress(ValueError, UnsupportedAlgorithm):
        return [load_der_public_key(base64.b64decode(text, validate=True))]
    if "PRIVATE KEY-----" not in text and "RSA PUBLIC KEY-----" not in text:
        with suppress(ValueError, UnsupportedAlgorithm):
            return [load_pem_public_key(text.encode())]
        with suppress(ValueError, UnsupportedAlgorithm):
            return [x509.load_pem_x509_certificate(text.encode()).public_key()]
    return None


def has_made(key: Any, header: dict[str, Any], message: bytes, signature: bytes) -> bool:
    """Whether `key` signed `message`, in the way that a token's `header` says."""
    kind, size = header["alg"][:2], header["alg"][2:]
    try:
        key = _from_jwk(key, header) if isinstance(key, dict) else key
        if kind in ("RS", "PS") and isinstance(key, rsa.RSAPublicKey) and key.key_size >= 2048:
            pss = padding.PSS(padding.MGF1(_HASHES[size]), padding.PSS.DIGEST_LENGTH)
            key.verify(
                signature, message, pss if kind == "PS" else padding.PKCS1v15(), _HASHES[size]
            )
        elif kind == "ES" and isinstance(key, ec.EllipticCurvePublicKey):
            half = int(size) // 8
            if (key.curve.name, len(signature)) != (_CURVES[size].name, 2 * half):
                return False
            der = utils.encode_dss_signature(
                *map(int.from_bytes, (signature[:half], signature[half:]))
            )
            key.verify(der, message, ec.ECDSA(_HASHES[size]))
        elif kind == "Ed" and isinstance(key, ed25519.Ed25519PublicKey):
            key.verify(signature, message)
        else:
            return False
    except (InvalidSignature, KeyError, ValueError):
        return False
    return True


def _from_jwk(jwk: dict[str, Any], header: dict[str, Any]) -> Any:
    """The key, unless it is meant for other tokens."""

    def part(name: str) -> bytes:
        return base64.urlsafe_b64decode(f"{jwk[name]}==")

    wanted = {"alg": header["alg"], "use": "sig", "kid": header.get("kid")}
    if any(
        isinstance(text, str) and jwk.get(name) not in (None, text) for name, text in wanted.items()
    ):
        return None
    if jwk["kty"] == "RSA":
        return rsa.RSAPublicNumbers(*(int.from_bytes(part(name)) for name in "en")).public_key()
    if jwk["kty"] == "EC":
        curve = _CURVES[jwk["crv"].removeprefix("P-")]
        return ec.EllipticCurvePublicKey.from_encoded_point(curve, b"\4" + part("x") + part("y"))
    is_ed25519 = (jwk["kty"], jwk["crv"]) == ("OKP", "Ed25519")
    return ed25519.Ed25519PublicKey.from_public_bytes(part("x")) if is_ed25519 else None
