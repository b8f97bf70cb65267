"""An app's stored data as its provider reaches it: directly, with the key from its key file."""

from pathlib import Path

from wallet._errors import WalletError
from wallet._provider.keys import open_keys
from wallet._sealed_store.store import Store
from wallet._storage import location as locations


def open_store(key_file: Path, location: str) -> Store:
    """The data, at a prepared `location`, of the app whose keys are in `key_file`."""
    if not key_file.exists():
        raise WalletError(f"the key file {key_file} does not exist: `wallet deploy` makes it")
    with open_keys(key_file) as keys:
        return Store(lambda: keys.storage_key, locations.backend(location, keys.app))
