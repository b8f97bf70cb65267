"""SeBS's `nosql` module: the app's tables, encrypted here before the node sees them."""

from _wallet.app_store import STORE
from _wallet.store.tables import Tables
from _wallet.store.versions import ConflictError, VersionError

__all__ = ["ConflictError", "VersionError", "nosql"]


class nosql(Tables):
    def __init__(self) -> None:
        super().__init__(STORE)

    @classmethod
    def get_instance(cls) -> "nosql":
        return cls()
