"""`wallet storage`: an app's stored files, as its provider puts them in and takes them out."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from wallet import Provider, _node
from wallet._errors import WalletError
from wallet._sealed_store.objects import Objects
from wallet._storage import location
from wallet._storage.provider import open_store

_STANDARD_STREAM = Path("-")


@click.group()
def storage() -> None:
    """Put, get, list and remove an app's stored files. They are encrypted on this machine."""


def _command(action: Callable[..., None]) -> click.Command:
    """Make `action` a subcommand whose first argument is the app's `Objects`."""

    @storage.command()
    @click.option(
        "--path",
        type=click.Path(exists=True, path_type=Path),
        default=".",
        help="The app, as `wallet deploy` was given it. By default this folder.",
    )
    @click.option(
        "--keys",
        type=click.Path(dir_okay=False, path_type=Path),
        help="The app's key file, if it is not the one in WALLET_HOME that goes with --path.",
    )
    @click.option(
        "--storage",
        "place",
        metavar="FOLDER|URL",
        help="As for `wallet up`. By default that of the node that is up, else WALLET_HOME's.",
    )
    @functools.wraps(action)
    def command(path: Path, keys: Path | None, place: str | None, **arguments: Any) -> None:
        if place is None and (places := {node.storage for node in _node.running()}):
            if len(places) > 1:
                raise WalletError(f"choose with --storage: nodes use {', '.join(sorted(places))}")
            place = places.pop()
        objects = Objects(open_store(Provider(path, keys=keys).keys, location.prepare(place)))
        try:
            action(objects, **arguments)
        except (OSError, ValueError) as error:
            raise WalletError(str(error)) from error

    return command


@_command
@click.argument("bucket")
@click.argument("key")
@click.argument(
    "file", type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
)
def put(objects: Objects, bucket: str, key: str, file: Path) -> None:
    """Store FILE, or with - standard input, as KEY."""
    if file == _STANDARD_STREAM:
        objects.upload_stream(bucket, key, sys.stdin.buffer, unique_name=False)
    else:
        objects.upload(bucket, key, file, unique_name=False)


@_command
@click.argument("bucket")
@click.argument("key")
@click.argument(
    "file", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path), default="-"
)
def get(objects: Objects, bucket: str, key: str, file: Path) -> None:
    """Check KEY and write it to FILE, by default standard output."""
    if file == _STANDARD_STREAM:
        sys.stdout.buffer.write(objects.download_stream(bucket, key))
    elif file.is_symlink() or (file.exists() and not file.is_file()):
        # A download takes a file's place, which would do away with a link, a pipe or a device.
        file.write_bytes(objects.download_stream(bucket, key))
    else:
        objects.download(bucket, key, file)


@_command
@click.argument("bucket")
@click.argument("folder", default="")
def ls(objects: Objects, bucket: str, folder: str) -> None:
    """Check each object in BUCKET, or in its FOLDER, and print its size and key."""
    for key, size in objects.sizes(bucket, folder).items():
        click.echo(f"{size:>12}  {key if key.isprintable() else repr(key)}")


@_command
@click.argument("bucket")
@click.argument("key")
def rm(objects: Objects, bucket: str, key: str) -> None:
    """Remove KEY, if it exists."""
    objects.delete(bucket, key)
