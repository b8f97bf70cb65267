"""Items in tables, with the methods of SeBS's `nosql`. Each item is one stored object."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import cbor2

from .sealing import Name
from .store import Store

# A key's name and value, such as ("cart_id", "c1").
Key = tuple[str, str | int]
Item = dict[str, Any]


class Tables:
    """A table needs no creating. An item holds what a function's result can, and both its keys."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def insert(
        self, table_name: str, primary_key: Key, secondary_key: Key, data: Mapping[str, Any]
    ) -> None:
        """Store an item, in place of any with the same keys."""
        item = cbor2.dumps({**data, **dict((primary_key, secondary_key))})
        self._store.write(_name(table_name, primary_key, secondary_key), [item])

    def get(self, table_name: str, primary_key: Key, secondary_key: Key) -> Item:
        """The item, or else a KeyError."""
        try:
            return self._store.read(_name(table_name, primary_key, secondary_key), _decode)
        except FileNotFoundError:
            raise KeyError(f"{table_name} has no item {primary_key}, {secondary_key}") from None

    def update(
        self, table_name: str, primary_key: Key, secondary_key: Key, updates: Mapping[str, Any]
    ) -> None:
        """Set some fields of an item, new or not. Of two updates at once, one can be lost."""
        try:
            item = self.get(table_name, primary_key, secondary_key)
        except KeyError:
            item = {}
        self.insert(table_name, primary_key, secondary_key, {**item, **updates})

    def query(self, table_name: str, primary_key: Key, secondary_key_name: str = "") -> list[Item]:
        """The items with that primary key, in the order of their secondary keys."""

        def take(name: Name, pieces: Iterator[bytes]) -> tuple[tuple[bool, Any], Item]:
            value = json.loads(name[-1])[1]
            return (isinstance(value, str), value), _decode(pieces)

        found = self._store.read_all(_name(table_name, primary_key), take)
        return [item for _, item in sorted(found, key=lambda each: each[0])]

    def delete(self, table_name: str, primary_key: Key, secondary_key: Key) -> None:
        self._store.delete(_name(table_name, primary_key, secondary_key))


def _name(table: str, *keys: Key) -> Name:
    for name, value in keys:
        if type(value) not in (str, int):
            raise TypeError(f"the key {name} is a {type(value).__name__}, not a str or an int")
    parts = (json.dumps(key, ensure_ascii=False, separators=(",", ":")) for key in keys)
    return ("item", table, *parts)


def _decode(pieces: Iterator[bytes]) -> Item:
    item: Item = cbor2.loads(b"".join(pieces))
    return item
