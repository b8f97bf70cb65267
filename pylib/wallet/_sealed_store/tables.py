"""Items in tables, with the methods of SeBS's `nosql`. Each item is one stored object."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import cbor2

from .sealing import Name, Opened
from .store import Store

# A key's name and value, such as ("cart_id", "c1").
Key = tuple[str, str | int]
Item = dict[str, Any]


class Tables:
    """A table needs no creating. An item holds what a function's result can, and both its keys."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def insert(
        self,
        table_name: str,
        primary_key: Key,
        secondary_key: Key,
        data: Mapping[str, Any],
        *,
        if_version: str | None = None,
    ) -> str:
        """Store an item, in place of any with the same keys, and return its version.

        With `if_version`, only if the item has that version, or for "" if it does not exist.
        """
        item = _encode(data, primary_key, secondary_key)
        name = item_name(table_name, primary_key, secondary_key)
        return self._store.write(name, lambda: [item], if_version)

    def get(self, table_name: str, primary_key: Key, secondary_key: Key) -> Item:
        """The item, or else a KeyError."""
        return self.read(table_name, primary_key, secondary_key)[0]

    def read(
        self,
        table_name: str,
        primary_key: Key,
        secondary_key: Key,
        *,
        version: str | None = None,
        at_least: str | None = None,
    ) -> tuple[Item, str]:
        """The item and its version, which must be `version` and not below `at_least`."""
        name = item_name(table_name, primary_key, secondary_key)
        try:
            return self._store.read(name, decode, version, at_least)
        except FileNotFoundError:
            raise KeyError(f"{table_name} has no item {primary_key}, {secondary_key}") from None

    def update(
        self,
        table_name: str,
        primary_key: Key,
        secondary_key: Key,
        updates: Mapping[str, Any],
        *,
        if_version: str | None = None,
    ) -> str:
        """Set some fields of an item, new or not, in one step. The rest is as for `insert`."""

        def updated(stored: bytes | None) -> bytes:
            return _encode({**_fields(stored), **updates}, primary_key, secondary_key)

        name = item_name(table_name, primary_key, secondary_key)
        return self._store.change(name, updated, if_version)

    def increment(
        self, table_name: str, primary_key: Key, secondary_key: Key, field: str, by: int = 1
    ) -> int:
        """Add `by` to a field in one step, and return the sum. A missing field counts as 0."""
        name = item_name(table_name, primary_key, secondary_key)
        if type(by) is not int:
            raise TypeError(f"a counter changes by an int, not by a {type(by).__name__}")
        if field in (primary_key[0], secondary_key[0]):
            raise ValueError(f"the field {field} is a key, and cannot be a counter")
        total = 0

        def added(stored: bytes | None) -> bytes:
            nonlocal total
            item = _fields(stored)
            if type(count := item.get(field, 0)) is not int:
                raise TypeError(f"the field {field} is a {type(count).__name__}, not an int")
            total = count + by
            return _encode({**item, field: total}, primary_key, secondary_key)

        self._store.change(name, added)
        return total

    def query(self, table_name: str, primary_key: Key, secondary_key_name: str = "") -> list[Item]:
        """The items with that primary key, in the order of their secondary keys."""

        def take(opened: Opened) -> tuple[list[tuple[bool, Any]], Item]:
            return order(opened.name), decode(opened.data)

        found = self._store.read_all(item_name(table_name, primary_key), take)
        return [item for _, item in sorted(found, key=lambda each: each[0])]

    def delete(self, table_name: str, primary_key: Key, secondary_key: Key) -> None:
        self._store.delete(item_name(table_name, primary_key, secondary_key))


def item_name(table: str, *keys: Key) -> Name:
    """With fewer than two keys, that of a folder of items."""
    for name, value in keys:
        if type(value) not in (str, int):
            raise TypeError(f"the key {name} is a {type(value).__name__}, not a str or an int")
    parts = (json.dumps(key, ensure_ascii=False, separators=(",", ":")) for key in keys)
    return ("item", table, *parts)


def order(name: Name) -> list[tuple[bool, Any]]:
    """Sorts items by the values of their keys, with numbers before strings."""
    return [(isinstance(value, str), value) for _, value in map(json.loads, name[2:])]


def decode(pieces: Iterable[bytes]) -> Item:
    item: Item = cbor2.loads(b"".join(pieces))
    return item


def _fields(stored: bytes | None) -> Item:
    return {} if stored is None else decode([stored])


def _encode(fields: Mapping[str, Any], *keys: Key) -> bytes:
    encoded = cbor2.dumps({**fields, **dict(keys)})
    try:
        decode([encoded])
    except cbor2.CBORDecodeError as error:
        # It would fail every query of its primary key too.
        raise ValueError(f"the item could not be read back: {error}") from None
    return encoded
