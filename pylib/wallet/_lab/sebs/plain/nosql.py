"""As much of SeBS's `nosql` as its functions use, for a native run: a list in memory."""

import json
from pathlib import Path
from typing import Any

Key = tuple[str, str]


class nosql:
    def __init__(self) -> None:
        self._items: dict[tuple[str, Key, Key], dict[str, Any]] = {}
        given = json.loads((Path(__file__).parents[1] / "items.json").read_bytes())
        for table, primary, secondary, data in given:
            self.insert(table, tuple(primary), tuple(secondary), data)

    @classmethod
    def get_instance(cls) -> "nosql":
        return cls()

    def insert(self, table: str, primary: Key, secondary: Key, data: dict[str, Any]) -> None:
        self._items[table, primary, secondary] = data | dict([primary, secondary])

    def get(self, table: str, primary: Key, secondary: Key) -> dict[str, Any]:
        return self._items[table, primary, secondary]

    def query(self, table: str, primary: Key, _secondary_name: str) -> list[dict[str, Any]]:
        return [self._items[key] for key in sorted(self._items) if key[:2] == (table, primary)]
