"""The nodes and clusters that this machine has deployed an app to, so that none misses a change."""

import hashlib
import json
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from wallet._client.remote import exported_token
from wallet._errors import WalletError
from wallet._system import files

_WHAT = "list of nodes"


class Address(NamedTuple):
    """A node or a cluster as its provider named it, with the options of that deploy."""

    name: str
    cluster: bool = False
    test_root: str | None = None
    only: Collection[str] | None = None
    # The hash of the WALLET_TOKEN that went to it, if one did.
    token: str | None = None


def token_digest() -> str | None:
    token = exported_token()
    return hashlib.sha256(token.encode(errors="replace")).hexdigest() if token else None


class Known:
    """Those in `folder`. With no folder, nothing is remembered."""

    def __init__(self, folder: Path | None) -> None:
        self._file = folder and folder / "nodes.json"

    def all(self) -> list[Address]:
        if not (self._file and self._file.exists()):
            return []
        try:
            listed = [Address(**each) for each in json.loads(files.read(self._file, _WHAT))]
        except (ValueError, TypeError) as error:
            raise WalletError(f"{self._file} is damaged: delete it, and deploy again") from error
        return [each._replace(only=each.only and tuple(each.only)) for each in listed]

    def update(self, added: Collection[Address] = (), removed: Collection[str] = ()) -> None:
        new = {
            each.name: each._replace(only=each.only and list(each.only), token=token_digest())
            for each in added
        }
        listed = {each.name: each for each in self.all() if each.name not in removed} | new
        if self._file:
            data = json.dumps([each._asdict() for each in listed.values()])
            files.write(self._file, data.encode(), _WHAT)
