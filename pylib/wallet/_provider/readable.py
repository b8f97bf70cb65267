"""The sealed table in which a provision or a roster carries the values of readable secrets."""

import hmac
from collections.abc import Mapping

from wallet._formats import crypto
from wallet._formats.records import DIGEST
from wallet._provider.provisioning import app_secret


def seal(values: Mapping[str, str], app_key: crypto.PrivateKey) -> bytes:
    """The same values give the same bytes, by which a monitor knows that its snapshots hold."""
    if not values:
        return b""
    entries = "".join(f"{name}={values[name]}\0" for name in sorted(values)).encode()
    tag_key = crypto.Schedule(app_secret(app_key), b"").derive(b"readable tag")
    tag = hmac.digest(tag_key, entries, "sha384")
    return crypto.seal_stream(_key(app_key, tag), entries, tag)


def unseal(table: bytes, app_key: crypto.PrivateKey) -> dict[str, str]:
    if not table:
        return {}
    entries = crypto.open_stream(_key(app_key, table[:DIGEST]), table[DIGEST:], "roster")
    parts = (entry.partition("=") for entry in bytes(entries).decode().split("\0")[:-1])
    return {name: value for name, _, value in parts}


def _key(app_key: crypto.PrivateKey, tag: bytes) -> bytes:
    return crypto.Schedule(app_secret(app_key), tag).derive(b"readable")
