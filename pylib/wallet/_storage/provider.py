"""An app's stored data as its provider reaches it: directly, with the key from its key file."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from wallet._client.app import App
from wallet._errors import VerificationError, WalletError
from wallet._provider.keys import open_keys
from wallet._sealed_store.sealing import Sealer
from wallet._sealed_store.store import Store
from wallet._storage import location as locations


@dataclass(frozen=True)
class Data:
    """The data of the app `app` at a prepared `location`."""

    app: bytes
    sealer: Sealer
    location: str

    @classmethod
    def of(cls, key_file: Path, location: str, app_file: Path | None = None) -> "Data":
        """`app_file` may know of epochs that another copy of the key file has opened or closed."""
        if not key_file.exists():
            raise WalletError(f"the key file {key_file} does not exist: `wallet deploy` makes it")
        with open_keys(key_file) as keys:
            epochs = keys.epochs
            if app_file and app_file.exists():
                with suppress(VerificationError):
                    if (app := App.load(app_file)).id == keys.app.hex():
                        keys.learn([app], [])
                        epochs = app._epochs.storage if keys.is_stale else keys.epochs
            return cls(keys.app, Sealer.of(keys.storage_keys(epochs)), location)

    def store(self) -> Store:
        return Store(lambda: self.sealer, locations.backend(self.location, self.app))


def open_store(key_file: Path, location: str) -> Store:
    """The data, at a prepared `location`, of the app whose keys are in `key_file`."""
    return Data.of(key_file, location).store()
