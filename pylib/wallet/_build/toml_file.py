"""Reads a user's TOML file within limits, and finds the line of any of its keys."""

import bisect
import re
import tomllib
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wallet._errors import WalletError
from wallet._formats.values import MAX_DEPTH
from wallet._system.text import read_text

Key = Sequence[str | int]

# tomllib's work grows with the square of a key's parts, and Python prints no very long number.
_MAX_PARTS = 32
_MAX_WORD = 1000
# An event may be as deep as any, and lies within the tables of its function.
_MAX_NESTING = MAX_DEPTH + 3
# Text that is left open runs to its end, so that nothing is scanned twice.
_TOKEN = re.compile(
    r"""
    "{3} (?:\\.?|[^\\])*? (?:"{3,5}|\Z) | '{3} .*? (?:'{3,5}|\Z)
    | " (?:\\.|[^"\\\n])* "? | ' [^'\n]* '? | \# [^\n]*
    | (?P<word> [\w-]+ ) | (?P<mark> [][{}.,=\n] )
    """,
    re.DOTALL | re.VERBOSE,
)


class TomlFile:
    """The `tables` of `file`."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self._text = read_text(file)
        self._starts = self._statements()
        try:
            self.tables = tomllib.loads(self._text)
        except ValueError as error:
            raise self._syntax_mistake(str(error)) from error

    def mistake(self, key: Key, problem: str) -> WalletError:
        """The error that blames `key`, or the nearest table around it that the file has."""
        names = [part for part in key if isinstance(part, str)]
        found = _depth(self.tables, names)

        # tomllib keeps no positions, so find the first statement after which the file has the key.
        def has_it(end: int) -> bool:
            return _depth(tomllib.loads(self._text[:end]), names) == found

        start = self._starts[bisect.bisect_left(self._starts[1:], True, key=has_it)]
        return self._error(start, f"{'.'.join(names):.200}: {problem}")

    def _statements(self) -> list[int]:
        """Where each line starts that is not within a value. Refuses what is past a limit."""
        starts, depths = [0], [0]
        parts = key_parts = 1
        for token in _TOKEN.finditer(self._text):
            mark = token["mark"]
            if len(token["word"] or "") > _MAX_WORD:
                problem = f"a key or number has over {_MAX_WORD:,} characters"
                raise self._error(token.start(), problem)
            if mark == "." and (parts := parts + 1) > _MAX_PARTS:
                raise self._error(token.start(), f"a key has over {_MAX_PARTS} dotted parts")
            if mark in (None, "."):
                continue
            if mark in "[{":
                depths.append(depths[-1] + key_parts)
                if depths[-1] > _MAX_NESTING:
                    raise self._error(token.start(), f"a value is nested over {MAX_DEPTH} deep")
            elif mark in "]}" and len(depths) > 1:
                depths.pop()
            elif mark == "\n" and len(depths) == 1:
                starts.append(token.end())
            parts, key_parts = 1, parts if mark == "=" else 1
        return starts

    def _error(self, position: int, problem: str) -> WalletError:
        line = 1 + self._text.count("\n", 0, position)
        return WalletError(f"{self.file}, line {line}: {problem}")

    def _syntax_mistake(self, message: str) -> WalletError:
        place = re.search(r" \(at line (\d+), column (\d+)\)", message)
        line = int(place[1]) if place else 1 + self._text.rstrip().count("\n")
        problem = message[: place.start()] if place else message
        text = self._text.split("\n")[line - 1]
        # Pasted text has spaces, quotes and dashes that only look like TOML's.
        if place and not (found := text[int(place[2]) - 1 :][:1]).isascii():
            problem += f", at a {unicodedata.name(found, ascii(found))}"
        shown = text.strip()
        return WalletError(f"{self.file}, line {line}: {shown:.100}: not TOML: {problem:.200}")


def _depth(table: Any, names: list[str]) -> int:
    """How many of `names` lead into `table`."""
    for depth, name in enumerate(names):
        if not isinstance(table, dict) or name not in table:
            return depth
        table = table[name]
    return len(names)
