"""`wallet storage`: an app's files and tables, as its provider puts them in and takes them out."""

import functools
import re
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, cast

import click

from wallet import Provider, _node
from wallet._cli import citations, json_values
from wallet._cli.reencrypt import reencrypt
from wallet._errors import WalletError
from wallet._sealed_store import tables as items_of
from wallet._sealed_store.objects import Objects, object_name
from wallet._sealed_store.sealing import Name, Opened
from wallet._sealed_store.versions import check as check_versions
from wallet._storage import location
from wallet._storage.provider import Data

_STANDARD_STREAM = Path("-")


@click.group()
def storage() -> None:
    """Reach an app's stored files and tables. They are encrypted and checked on this machine."""


storage.add_command(reencrypt)


def _command(action: Callable[..., None]) -> click.Command:
    """Make `action` a subcommand whose first argument is the app's `Data`."""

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
        provider = Provider(path, keys=keys)
        data = Data.of(provider.keys, location.prepare(place), provider.app_file)
        try:
            action(data, **arguments)
        except (OSError, ValueError) as error:
            raise WalletError(str(error)) from error

    return command


@_command
@click.argument("bucket")
@click.argument("key")
@click.argument(
    "file", type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
)
@click.option("--if-version", metavar="VERSION", help="Only over this version, or '' over none.")
def put(data: Data, bucket: str, key: str, file: Path, if_version: str | None) -> None:
    """Store FILE, or with - standard input, as KEY."""
    with click.open_file(file, "rb") as stream:
        Objects(data.store()).write(bucket, key, cast(BinaryIO, stream), if_version=if_version)


@_command
@click.argument("bucket")
@click.argument("key")
@click.argument(
    "file", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path), default="-"
)
@click.option("--version", metavar="VERSION", help="Refuse any other version.")
@click.option("--at-least", metavar="VERSION", help="Refuse a lower version.")
def get(data: Data, bucket: str, key: str, file: Path, **demands: str | None) -> None:
    """Check KEY and write it to FILE, by default standard output."""
    objects = Objects(data.store())
    if file == _STANDARD_STREAM:
        sys.stdout.buffer.write(objects.read(bucket, key, **demands)[0])
    elif file.is_symlink() or (file.exists() and not file.is_file()):
        # A download takes a file's place, which would do away with a link, a pipe or a device.
        file.write_bytes(objects.read(bucket, key, **demands)[0])
    else:
        objects.download(bucket, key, file, **demands)


@_command
@click.argument("bucket")
@click.argument("key")
def version(data: Data, bucket: str, key: str) -> None:
    """Print the version of KEY."""
    if not (found := data.store().version(object_name(bucket, key))):
        raise WalletError(f"the stored object {f'{bucket}/{key}'!r} does not exist")
    click.echo(found)


@_command
@click.argument("bucket")
@click.argument("key")
@click.option("--version", metavar="VERSION", help="By default the stored one. '' is for none.")
def cite(data: Data, bucket: str, key: str, version: str | None) -> None:
    """Print what `wallet verify` shows for a request that has read KEY."""
    check_versions(version)
    name = object_name(bucket, key)
    click.echo(_citation(data, name, data.store().version(name) if version is None else version))


@_command
@click.argument("bucket")
@click.argument("folder", default="")
def ls(data: Data, bucket: str, folder: str) -> None:
    """Check each object in BUCKET, or in its FOLDER, and print its size and key."""
    for key, size in Objects(data.store()).sizes(bucket, folder).items():
        click.echo(f"{size:>12}  {_shown(key)}")


@_command
@click.argument("bucket")
@click.argument("key")
def rm(data: Data, bucket: str, key: str) -> None:
    """Remove KEY, if it exists."""
    Objects(data.store()).delete(bucket, key)


@_command
def tables(data: Data) -> None:
    """Check each item, and print each table's number of items and name."""
    found = data.store().read_all(("item",), lambda item: _item(item)[0][1])
    for table, count in sorted(Counter(found).items()):
        click.echo(f"{count:>12}  {_shown(table)}")


@_command
@click.argument("table")
@click.argument("primary", required=False)
@click.argument("secondary", required=False)
@click.option("--versions", is_flag=True, help="Start each line with the item's version.")
@click.option("--cite", is_flag=True, help="Start it with what `wallet verify` shows for the item.")
def items(
    data: Data, table: str, primary: str | None, secondary: str | None, versions: bool, cite: bool
) -> None:
    """Print the items of TABLE, or those with these keys, as lines of JSON.

    A key is NAME=TEXT, or NAME:=INTEGER.
    """
    name = items_of.item_name(table, *(_key(k) for k in (primary, secondary) if k is not None))
    if secondary is None:
        found = data.store().read_all(name, _item)
    else:
        found = [(name, *data.store().read(name, items_of.decode))]
    for name, item, version in sorted(found, key=lambda each: items_of.order(each[0])):
        columns = [_citation(data, name, version)] * cite + [version] * versions
        click.echo("  ".join([*columns, json_values.dump(item, str)]))


def _citation(data: Data, name: Name, version: str) -> str:
    return citations.show(data.sealer.citation(data.sealer.path(name), version))


def _item(opened: Opened) -> tuple[Name, items_of.Item, str]:
    return opened.name, items_of.decode(opened.data), opened.version


def _key(text: str) -> items_of.Key:
    name, equals, value = text.partition("=")
    if not equals or (name.endswith(":") and not re.fullmatch("-?[0-9]+", value)):
        raise click.UsageError(f"a key is NAME=TEXT or NAME:=INTEGER, not {text!r}")
    return (name[:-1], int(value)) if name.endswith(":") else (name, value)


def _shown(text: str) -> str:
    return text if text.isprintable() else repr(text)
