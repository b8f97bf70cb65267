"""Where a node keeps stored objects: a folder, or a bucket's URL."""

import re
from os.path import expanduser
from pathlib import Path
from typing import TYPE_CHECKING

from wallet._errors import WalletError
from wallet._storage.folder import Folder
from wallet._system.home import home

if TYPE_CHECKING:
    from wallet._storage.s3 import Bucket

APP_ID_SIZE = 48
_URL = re.compile(r"https?://[A-Za-z0-9.-]+(:[0-9]{1,5})?(/[A-Za-z0-9][A-Za-z0-9._-]*)+/?")
_MAX_URL = 120  # an S3 key has 1024 bytes, for the prefix, the app and a path


def prepare(text: str | None) -> str:
    """The location that the user means by `text`, once it has been seen to work."""
    if text is not None and "://" in text:
        if not _URL.fullmatch(text) or len(text) > _MAX_URL:
            # Not quoted, since a URL of another form may hold a password.
            raise WalletError(
                f"a storage URL is http[s]://HOST[:PORT]/BUCKET[/PREFIX], in up to {_MAX_URL} "
                "characters, with the credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            )
        location = text.removesuffix("/")
    else:
        location = str(Path(expanduser(text)).absolute() if text else home("storage"))
    try:
        if location.startswith("/"):
            Path(location).mkdir(mode=0o700, parents=True, exist_ok=True)
        list(backend(location, bytes(APP_ID_SIZE)).scan("0" * 32))
    except OSError as error:
        raise WalletError(f"cannot use the storage at {location}: {error}") from error
    return location


def backend(location: str, app: bytes) -> "Folder | Bucket":
    """The part of a prepared `location` that belongs to `app`."""
    if location.startswith("/"):
        return Folder(Path(location, app.hex()))
    try:
        from wallet._storage.s3 import Bucket
    except ImportError as error:
        raise WalletError("storage on S3 needs `pip install wallet-faas[s3]`") from error
    return Bucket(f"{location}/{app.hex()}")
