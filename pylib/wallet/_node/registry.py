"""A zygote registry: a folder of images named by their measurements, or a static server of one.

Nothing in it is trusted. Images are checked as they are copied, and again by the monitor.
"""

import http.client
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from os.path import expanduser
from pathlib import Path
from typing import IO, BinaryIO, cast
from urllib.parse import urlsplit

from wallet._errors import Unavailable, VerificationError, WalletError
from wallet._formats.manifest import CHUNK_SIZE, Manifest, read_manifest

_URL = re.compile(r"https?://[A-Za-z0-9.-]+(:[0-9]{1,5})?(/[A-Za-z0-9._~%+-]*)*")
_STALL_SECONDS = 60


def prepare(text: str) -> str:
    """The registry that the user means by `text`: a URL, or a folder's absolute path."""
    if "://" not in text:
        if not (folder := Path(expanduser(text)).absolute()).is_dir():
            raise WalletError(
                f"the registry {folder} is not a folder: `wallet build --registry` makes one"
            )
        return str(folder)
    match = _URL.fullmatch(text)
    if not match or int((match[1] or ":0")[1:]) >> 16:
        # Not quoted, since a URL of another form may hold a password.
        raise WalletError("a registry's URL is http[s]://HOST[:PORT][/PATH]")
    return text.rstrip("/")


def publish(registry: str, image: Path, measurement: bytes) -> bool:
    """Put `image` in the folder `registry`, unless a sound copy is there. Says whether it did."""
    if "://" in registry:
        raise WalletError("a static server takes no uploads: publish to the folder that it serves")
    folder = Path(expanduser(registry))
    target = folder / _name(measurement)
    with suppress(OSError, WalletError), target.open("rb") as old:
        _copy(old, None, measurement)
        return False
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # It appears whole or not at all, even to a server that is reading the folder.
        with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
            with image.open("rb") as source, Path(scratch, "image").open("wb") as copy:
                _copy(source, copy, measurement)
            os.replace(copy.name, target)
    except OSError as error:
        raise WalletError(f"cannot publish to {folder}: {error.strerror}") from error
    return True


def find(registry: str, measurement: bytes) -> None:
    """Check that the registry has an image that starts with the right manifest."""
    with _open(registry, measurement) as source:
        _check_manifest(source, measurement)


def fetch(registry: str, measurement: bytes, target: IO[bytes]) -> None:
    """Write the image to `target`. No more is read than its manifest accounts for."""
    with _open(registry, measurement) as source:
        _copy(source, target, measurement)


def _name(measurement: bytes) -> str:
    return f"{measurement.hex()}.zygote"


@contextmanager
def _open(registry: str, measurement: bytes) -> Iterator[BinaryIO]:
    """Errors reach whoever made the request, so they do not say where the registry is."""
    zygote = f"the zygote {measurement.hex()[:16]}"
    try:
        if registry.startswith("/"):
            with Path(registry, _name(measurement)).open("rb") as file:
                yield file
        else:
            with _get(f"{registry}/{_name(measurement)}") as body:
                yield body
    except FileNotFoundError:
        raise Unavailable(f"the node's registry lacks {zygote}: publish or deploy it") from None
    except (OSError, http.client.HTTPException) as error:
        cause = getattr(error, "strerror", None) or repr(error)[:200]
        raise Unavailable(f"cannot pull {zygote} from the node's registry: {cause}") from error
    except WalletError as error:
        raise VerificationError(f"the registry's copy of {zygote} is bad: {error}") from error


@contextmanager
def _get(url: str) -> Iterator[BinaryIO]:
    """A redirect is not followed: it would let the server choose what this machine connects to."""
    parts = urlsplit(url)
    connect = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    with closing(connect(parts.netloc, timeout=_STALL_SECONDS)) as connection:
        connection.request("GET", parts.path)
        with connection.getresponse() as response:
            if response.status == http.HTTPStatus.NOT_FOUND:
                raise FileNotFoundError
            if response.status != http.HTTPStatus.OK:
                raise OSError(0, f"it answered with HTTP {response.status}")
            yield cast(BinaryIO, response)


def _check_manifest(source: BinaryIO, measurement: bytes) -> Manifest:
    manifest = read_manifest(source)
    if manifest.measurement != measurement:
        raise VerificationError(f"it measures {manifest.measurement.hex()}")
    return manifest


def _copy(source: BinaryIO, target: IO[bytes] | None, measurement: bytes) -> None:
    manifest = _check_manifest(source, measurement)
    padding = source.read(-len(manifest.data) % CHUNK_SIZE)
    if target:
        target.write(manifest.data + padding)
    for number in range(manifest.chunks):
        chunk = source.read(CHUNK_SIZE)
        if len(chunk) < CHUNK_SIZE:
            raise VerificationError(f"it ends in chunk {number}")
        if not manifest.matches(number, chunk):
            raise VerificationError(f"chunk {number} does not match its manifest")
        if target:
            target.write(chunk)
    if source.read(1):
        raise VerificationError("it goes on after its last chunk")
