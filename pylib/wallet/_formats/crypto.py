"""The suite: `H`, `Sign`, `Wrap`, `Derive` and `Stream` of docs/protocol.md."""

import hashlib
import io
from dataclasses import dataclass, field

import cbor2
from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, utils
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA384
from cryptography.hazmat.primitives.kdf.hkdf import HKDF, HKDFExpand
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from wallet._formats.records import Refused, decode_exact

PrivateKey = ec.EllipticCurvePrivateKey

CHUNK = 1 << 16
_TAG = 16
_ONLY_CHUNK = (1).to_bytes(12)
_HASH = SHA384()
_SCALAR = 48
_SUITE = hpke.Suite(hpke.KEM.P384, hpke.KDF.HKDF_SHA384, hpke.AEAD.AES_256_GCM)
# CBOR's tag 18, and the headers that name the algorithms (RFC 9052, section 4.2).
_SIGN1 = b"\xd2"
_ES384, _EDDSA = cbor2.dumps({1: -35}), cbor2.dumps({1: -8})
_SIGNATURE_SIZES = {_ES384: 2 * _SCALAR, _EDDSA: 64}
_ED25519_KEY = 32


def digest(*parts: bytes | memoryview) -> bytes:
    """The hash of `parts`, joined."""
    state = hashlib.sha384()
    for part in parts:
        state.update(part)
    return state.digest()


def generate_key() -> PrivateKey:
    return ec.generate_private_key(ec.SECP384R1())


def private_key(scalar: bytes) -> PrivateKey:
    return ec.derive_private_key(int.from_bytes(scalar), ec.SECP384R1())


def key_from_seed(seed: bytes) -> PrivateKey:
    """The key that the secret `seed` stands for."""
    curve = ec.SECP384R1()
    number = int.from_bytes(HKDF(_HASH, _SCALAR + 16, None, b"scalar").derive(seed))
    return ec.derive_private_key(1 + number % (curve.group_order - 1), curve)


def private_bytes(key: PrivateKey) -> bytes:
    return key.private_numbers().private_value.to_bytes(_SCALAR)


def public_bytes(key: PrivateKey) -> bytes:
    return key.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)


def public_key(point: bytes, what: str) -> ec.EllipticCurvePublicKey:
    try:
        return ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP384R1(), point)
    except ValueError:
        raise Refused(what, "a key in it is not a point of P-384") from None


def sign(key: PrivateKey, record: bytes) -> bytes:
    # Deterministic, so that an app file's bytes change only when its contents do.
    der = key.sign(_to_be_signed(_ES384, record), ec.ECDSA(SHA384(), deterministic_signing=True))
    signature = b"".join(half.to_bytes(_SCALAR) for half in utils.decode_dss_signature(der))
    return _SIGN1 + cbor2.dumps([_ES384, {}, record, signature])


def _to_be_signed(protected: bytes, record: bytes) -> bytes:
    return cbor2.dumps(["Signature1", protected, b"", record])


class Signed:
    """A signed record. `unverified` is only for finding the key to verify it with."""

    def __init__(self, message: bytes, what: str) -> None:
        self._what = what
        match message[:1], decode_exact(message[1:], what):
            case tag, [bytes(protected), unprotected, bytes(record), bytes(signature)] if (
                tag,
                unprotected,
                len(signature),
            ) == (_SIGN1, {}, _SIGNATURE_SIZES.get(protected)):
                self.unverified, self._protected, self._signature = record, protected, signature
            case _:
                raise Refused(what, "it is not a signed record")

    def verify(self, signer: bytes) -> bytes:
        """The record, if the public key `signer` signed it. That key says by which algorithm."""
        signature, message = self._signature, _to_be_signed(self._protected, self.unverified)
        try:
            if (len(signer) == _ED25519_KEY) != (self._protected == _EDDSA):
                raise InvalidSignature
            if self._protected == _EDDSA:
                ed25519.Ed25519PublicKey.from_public_bytes(signer).verify(signature, message)
            else:
                r, s = int.from_bytes(signature[:_SCALAR]), int.from_bytes(signature[_SCALAR:])
                der = utils.encode_dss_signature(r, s)
                public_key(signer, self._what).verify(der, message, ec.ECDSA(SHA384()))
        except InvalidSignature:
            raise Refused(self._what, "it was changed, or signed by another key") from None
        return self.unverified


def wrap(recipient: bytes, info: bytes, secret: bytes) -> bytes:
    return _SUITE.encrypt(secret, public_key(recipient, "recipient"), info)


def unwrap(key: PrivateKey, info: bytes, wrapped: bytes, what: str) -> bytes:
    try:
        return _SUITE.decrypt(wrapped, key, info)
    except (InvalidTag, ValueError):
        raise Refused(what, "it was changed, or sealed to another key") from None


@dataclass(frozen=True)
class Schedule:
    """The keys and salts of one message, which depend on its secret and on all of its head."""

    secret: bytes = field(repr=False)
    head: bytes
    # HKDF's first step, which is the same for every label.
    _extracted: bytes = field(init=False, repr=False)

    def __post_init__(self) -> None:
        salt = hashlib.sha384(self.head).digest()
        object.__setattr__(self, "_extracted", HKDF.extract(_HASH, salt, self.secret))

    def derive(self, label: bytes) -> bytes:
        return HKDFExpand(_HASH, 32, label).derive(self._extracted)


def seal_stream(
    key: bytes, plain: bytes | memoryview, prefix: bytes = b"", lead: bytes = b""
) -> bytes:
    """`prefix`, then the stream that holds `lead`, which is short, and `plain`."""
    cipher, length = AESGCM(key), len(lead) + len(plain)
    if length <= CHUNK:
        return prefix + cipher.encrypt(_ONLY_CHUNK, lead + plain, None)
    count, view = -(-length // CHUNK), memoryview(plain)
    # The one way to fill a `bytes` in place.
    sealed = io.BytesIO(bytes(len(prefix) + length + count * _TAG))
    sealed.write(prefix)
    with sealed.getbuffer() as room:
        for index in range(count):
            end = (index + 1) * CHUNK - len(lead)
            chunk = view[end - CHUNK : end] if index else lead + view[:end]
            at = len(prefix) + index * (CHUNK + _TAG)
            cipher.encrypt_into(
                _nonce(index, count), chunk, None, room[at : at + len(chunk) + _TAG]
            )
    return sealed.getvalue()


def open_stream(key: bytes, sealed: bytes | memoryview, what: str) -> bytes | memoryview:
    cipher, size = AESGCM(key), CHUNK + _TAG
    try:
        if len(sealed) <= size:
            return cipher.decrypt(_ONLY_CHUNK, sealed, None)
        if 0 < len(sealed) % size <= _TAG:
            raise Refused(what, "it is malformed")
        count, view = -(-len(sealed) // size), memoryview(sealed)
        plain = io.BytesIO(bytes(len(sealed) - count * _TAG)).getbuffer()
        for index in range(count):
            chunk, room = view[index * size :][:size], plain[index * CHUNK :][:CHUNK]
            cipher.decrypt_into(_nonce(index, count), chunk, None, room)
        return plain
    except InvalidTag:
        raise Refused(what, "it was changed, or belongs to another request") from None


def _nonce(index: int, count: int) -> bytes:
    return (index << 8 | (index == count - 1)).to_bytes(12)
