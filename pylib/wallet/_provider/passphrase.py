"""A key file under a passphrase."""

import functools
import getpass
import os
import sys
import unicodedata
from pathlib import Path

from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from wallet._errors import VerificationError, WalletError
from wallet._formats import crypto
from wallet._formats.records import DIGEST, NONCE, Record
from wallet._system.progress import idle

VARIABLE = "WALLET_PASSPHRASE"
MIN_LENGTH = 8
# The app's id is in clear, so that its key file can be found. The type fixes scrypt's cost.
LOCKED = Record("locked-keys", app=DIGEST, salt=NONCE, nonce=NONCE, sealed=bytes)
_COST = {"n": 1 << 17, "r": 8, "p": 1}
# Those that have opened a file, so that a watch asks only once.
_typed: dict[Path, str] = {}


class Lock:
    """Seals any number of versions of one file."""

    def __init__(self, passphrase: str, salt: bytes | None = None) -> None:
        if salt is None and len(passphrase) < MIN_LENGTH:
            raise WalletError(f"a passphrase has at least {MIN_LENGTH} characters")
        self._salt = salt or os.urandom(NONCE)
        self._secret = _stretch(passphrase, self._salt)

    def seal(self, app: bytes, record: bytes) -> bytes:
        nonce = os.urandom(NONCE)
        sealed = crypto.seal_stream(self._key(app, nonce), record)
        return LOCKED.encode(app=app, salt=self._salt, nonce=nonce, sealed=sealed)

    def _key(self, app: bytes, nonce: bytes) -> bytes:
        return crypto.Schedule(self._secret, app + nonce).derive(b"body")


def unlock(data: bytes, path: Path, passphrase: str | None) -> tuple[bytes, Lock | None]:
    """The record in the contents of `path`, and its lock if it has one."""
    if not LOCKED.describes(data):
        return data, None
    keys = LOCKED.decode(data, f"key file {path}")
    passphrase = passphrase or _typed.get(path) or ask(f"the passphrase of {path}")
    lock = Lock(passphrase, keys["salt"])
    try:
        record = crypto.open_stream(lock._key(keys["app"], keys["nonce"]), keys["sealed"], "")
    except VerificationError:
        _typed.pop(path, None)
        raise WalletError(f"the passphrase does not open {path}, or the file is damaged") from None
    _typed[path] = passphrase
    return bytes(record), lock


@idle()
def ask(what: str, *, confirm: bool = False) -> str:
    """From the environment, or else from the terminal."""
    if given := os.environ.get(VARIABLE):
        return given
    if not (sys.stdin and sys.stdin.isatty()):
        raise WalletError(f"there is no terminal to ask for {what}: set {VARIABLE}")
    typed = getpass.getpass(f"Type {what}: ")
    if confirm and getpass.getpass("Type it again: ") != typed:
        raise WalletError("the two passphrases differ")
    return typed


@functools.lru_cache(maxsize=16)
def _stretch(passphrase: str, salt: bytes) -> bytes:
    # Keyboards differ in how they spell one accented letter.
    return Scrypt(salt, 32, **_COST).derive(os.fsencode(unicodedata.normalize("NFC", passphrase)))
