"""`wallet keys`: an app's key file, under a passphrase and in backups."""

from pathlib import Path

import click

from wallet import Provider
from wallet._cli import places
from wallet._cli.managing import keys_option, path_argument
from wallet._provider import passphrase
from wallet._system.progress import note


@click.group("keys")
def keys_group() -> None:
    """Encrypt, back up and restore an app's key file."""


@keys_group.command()
@path_argument
@keys_option
def encrypt(path: Path, keys: Path | None) -> None:
    """Put the key file of the app at PATH under a passphrase, typed or in WALLET_PASSPHRASE."""
    provider = Provider(path, keys=keys)
    provider.set_passphrase(passphrase.ask("a new passphrase", confirm=True))
    note(f"{provider.keys} is encrypted. Copies that were made of it before are not")


@keys_group.command()
@path_argument
@keys_option
def decrypt(path: Path, keys: Path | None) -> None:
    """Take the passphrase off the key file of the app at PATH."""
    provider = Provider(path, keys=keys)
    provider.set_passphrase(None)
    note(f"{provider.keys} is in clear")


@keys_group.command()
@path_argument
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    help="The new file that gets the backup.",
)
@keys_option
def export(path: Path, output: Path, keys: Path | None) -> None:
    """Write an encrypted backup of the keys of the app at PATH."""
    provider = Provider(path, keys=keys)
    provider.export_keys(output, passphrase.ask("a passphrase for the backup", confirm=True))
    note(f"wrote {output}. Make another after a rotation, or after adding or revoking a caller")


@keys_group.command("import")
@click.argument("backup", type=places.FILE)
@path_argument
@keys_option
def import_keys(backup: Path, path: Path, keys: Path | None) -> None:
    """Make BACKUP, or any key file, the key file of the app at PATH."""
    provider = Provider(path, keys=keys)
    provider.import_keys(backup)
    note(f"the app's keys are in {provider.keys}, under the backup's passphrase if it had one")
