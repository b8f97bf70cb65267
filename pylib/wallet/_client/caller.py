"""A caller's credential: a key, and the provider's certificate for it."""

import base64
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import cbor2
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from wallet._errors import WalletError
from wallet._formats import crypto
from wallet._formats.messages import CALLER, ID, PASS, POSSESSION
from wallet._formats.policy import check_name
from wallet._formats.records import PUBLIC_KEY, Record, Refused
from wallet._system import files
from wallet._system.home import location

MAX_GRANTED = 16
_WHAT = "credential"
_CREDENTIAL = Record("credential", signer=PUBLIC_KEY, certificate=bytes, key=32)
# With these words, builds and secret scanners know the file for what it is.
_BEGIN, _END = (f"-----{edge} WALLET CALLER PRIVATE KEY-----" for edge in ("BEGIN", "END"))
# Every pass is as long as the longest, or its length would tell the guest whose it is.
_PASS_SIZE = 1794


class Caller:
    """What proves to a monitor who is calling. Whoever has it can call under this name."""

    def __init__(self, data: bytes | str) -> None:
        text = data if isinstance(data, str) else data.decode(errors="replace")
        blocks = re.findall(f"{_BEGIN}([^-]*){_END}", text)
        if len(blocks) != 1:
            raise Refused(_WHAT, "it is not one credential from `wallet caller add`")
        try:
            self._record = base64.b64decode(blocks[0])
        except ValueError:
            raise Refused(_WHAT, "it is damaged") from None
        keys = _CREDENTIAL.decode(self._record, _WHAT)
        self._certificate: bytes = keys["certificate"]
        record = crypto.Signed(self._certificate, _WHAT).verify(keys["signer"])
        self._claims = CALLER.decode(record, _WHAT)
        self._app = crypto.digest(keys["signer"])
        self._key = Ed25519PrivateKey.from_private_bytes(keys["key"])
        if self._key.public_key().public_bytes_raw() != self._claims["key"]:
            raise Refused(_WHAT, "its key is not the one that was certified")

    @classmethod
    def load(cls, path: files.StrPath) -> Self:
        return cls(files.read(path, _WHAT))

    def save(self, path: files.StrPath) -> None:
        files.write(path, bytes(self), _WHAT, mode=0o600)

    @property
    def name(self) -> str:
        return str(self._claims["name"])

    @property
    def id(self) -> str:
        """In hex. Unlike the name, it is never given out twice."""
        return bytes(self._claims["id"]).hex()

    @property
    def app(self) -> str:
        """The id of the app that it is for."""
        return self._app.hex()

    @property
    def functions(self) -> list[str] | None:
        """The functions and chains that it may call, or None for all."""
        return list(self._claims["functions"]) or None

    def __bytes__(self) -> bytes:
        return f"{_BEGIN}\n{base64.encodebytes(self._record).decode()}{_END}\n".encode()

    def __repr__(self) -> str:
        return f"<Caller {self.name} of app {self.app[:16]}>"

    def _pass(self, context: bytes) -> bytes:
        """Proves possession for the one channel or request that `context` names."""
        signature = self._key.sign(POSSESSION.encode(context=context))
        # As encoded, since a short certificate's length takes a byte less.
        padding = bytes(_PASS_SIZE - len(cbor2.dumps(self._certificate)))
        return PASS.encode(certificate=self._certificate, signature=signature, padding=padding)


def certify(
    signer: crypto.PrivateKey,
    name: str,
    functions: Sequence[str] = (),
    *,
    trial: bool = False,
    seed: bytes | None = None,
) -> Caller:
    """A credential for `functions`, or with none for all. Equal seeds give equal ids and keys."""
    check_name("caller", name)
    if len(functions) > MAX_GRANTED:
        raise WalletError(f"a credential is for all functions, or for up to {MAX_GRANTED}")
    for function in functions:
        check_name("function", function)
    key = Ed25519PrivateKey.from_private_bytes(seed or os.urandom(32))
    public = key.public_key().public_bytes_raw()
    claims = CALLER.encode(
        id=crypto.digest(public)[:ID], name=name, key=public, functions=list(functions), trial=trial
    )
    record = _CREDENTIAL.encode(
        signer=crypto.public_bytes(signer),
        certificate=crypto.sign(signer, claims),
        key=key.private_bytes_raw(),
    )
    return Caller(f"{_BEGIN}{base64.b64encode(record).decode()}{_END}")


def own_file(app: str) -> Path:
    """Where a deploy leaves the provider's own credential for the app with this id."""
    return location("callers", f"{app[:32]}.caller")
