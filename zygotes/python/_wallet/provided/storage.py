"""SeBS's `storage` module: the app's files, encrypted here before the node sees them."""

from _wallet.app_store import STORE
from _wallet.store.objects import Objects
from _wallet.store.sealing import IntegrityError
from _wallet.store.versions import ConflictError, VersionError
from _wallet.store.wire import StorageError

__all__ = ["ConflictError", "IntegrityError", "StorageError", "VersionError", "storage"]


class storage(Objects):
    def __init__(self) -> None:
        super().__init__(STORE)

    @classmethod
    def get_instance(cls) -> "storage":
        return cls()
