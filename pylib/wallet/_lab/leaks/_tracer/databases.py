"""Models of SQLite. A database is one place: its file, or else its connection."""

import re
import sqlite3
from typing import Any

from .files import Files
from .labels import Mark, merge
from .ledger import Write
from .operations import Model, Operation

KINDS = (sqlite3.Connection, sqlite3.Cursor)
METHODS = {"execute", "executemany", "executescript", "rollback", "close"}
# Comments and quotations are matched only to be passed over.
_WORD = re.compile(r"""--.*|/\*(?s:.*?)\*/|'[^']*'|"[^"]*"|(\w+)""")


class Databases:
    def __init__(self, files: Files) -> None:
        self._files = files
        # By the id of a connection, the writes that a rollback would go back to.
        self._committed: dict[int, list[Write]] = {}

    def method(self, name: str, op: Operation) -> Model:
        heap, owner = op.heap, op.values[0]
        connection = owner.connection if isinstance(owner, sqlite3.Cursor) else owner
        words = set(_WORD.findall(op.argument(1, "", "").lower()))
        label, changes = op.everything(1), connection.total_changes
        database, write = self._locate(op, connection, label)
        if not connection.in_transaction or name == "executescript":  # which commits first
            self._committed.pop(id(connection), None)
        cursor = yield

        undoes = owner is connection
        if cursor:
            undoes = "rollback" in words and not connection.in_transaction
        if undoes and id(connection) in self._committed:
            heap.forget(database)
            for each in self._committed.pop(id(connection)):
                heap.change(database, each)
        if cursor is None:
            return None

        # The cursor holds the rows, whichever way they are fetched.
        heap.forget(cursor)
        if cursor.description and (rows := merge(heap.items(database, op.site, None), label)):
            heap.change(cursor, op.write("an SQLite cursor", rows))

        # SQLite counts no change of the schema, nor one whose rows have yet to be returned.
        is_uncounted = "returning" in words or (label and words & {"create", "alter"})
        if connection.total_changes != changes or is_uncounted or "drop" in words:
            earlier = heap.changes(database)
            self._committed.setdefault(id(connection), earlier)
            if earlier and words & {"delete", "drop"} and _is_empty(connection):
                heap.forget(database)
            else:
                write.label = merge(label, op.received)
                heap.change(database, write)
        return op.marks[0]

    def _locate(self, op: Operation, connection: Any, label: Mark) -> tuple[object, Write]:
        ((_, _, path), *_) = _ask(connection, "pragma database_list")
        located = self._files.locate(op, path, label)
        return located or (connection, op.write("an SQLite database", label))


def _ask(connection: Any, query: str) -> list[Any]:
    # Unlike the connection's own cursors, this one has no row factory.
    return sqlite3.Cursor(connection).execute(query).fetchall()


def _is_empty(connection: Any) -> bool:
    listing = """
        select printf('select 1 from "%w" limit 1', name)
        from (select * from sqlite_master union all select * from sqlite_temp_master)
        where type = 'table' and name != 'sqlite_sequence'
    """
    try:
        schemas = {name for _, name, _ in _ask(connection, "pragma database_list")}
        return schemas <= {"main", "temp"} and not any(
            _ask(connection, query) for (query,) in _ask(connection, listing)
        )
    except (sqlite3.Error, TypeError):  # it is locked, or gives text as bytes
        return False
