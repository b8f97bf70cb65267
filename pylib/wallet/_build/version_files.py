"""Reads which versions of Python or Node.js a project's own files ask for."""

import json
import re
import tomllib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nodesemver
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from wallet._errors import WalletError
from wallet._system.text import read_text

_MAX_LENGTH = 256
_LONG_TERM = {"hydrogen": "18", "iron": "20", "jod": "22", "krypton": "24", "*": "*"}
# Every series that a project could mean, the newest first.
_SERIES: dict[str, list[tuple[int, ...]]] = {
    "python": [*((3, minor) for minor in range(30, -1, -1)), (2, 7)],
    "nodejs": [(major,) for major in range(40, -1, -1)],
}


@dataclass(frozen=True)
class Wish:
    """What `file` says, and the `range` of versions that this is, as pip or npm writes one."""

    language: str
    file: Path
    text: str
    range: str

    def allows(self, series: tuple[int, ...]) -> bool:
        """Whether any release of `series` is in the range. One that is no range allows none."""
        if len(self.range) > _MAX_LENGTH:
            return False
        # A range's ends are at the versions that it names, so only these need trying.
        named = [tuple(map(int, v.split("."))) for v in re.findall(r"\d+(?:\.\d+)*", self.range)]
        ends = [(*version, 0, 0)[:3] for version in (series, *named)]
        tried = {*ends, *((a, b, c + 1) for a, b, c in ends), *((a, b + 1, 0) for a, b, _ in ends)}
        releases = [".".join(map(str, v)) for v in tried if v[: len(series)] == series]
        return any(map(self._has, releases))

    def newest(self) -> tuple[int, ...] | None:
        """The newest series that it allows."""
        return next(filter(self.allows, _SERIES[self.language]), None)

    def _has(self, release: str) -> bool:
        if self.language == "python":
            try:
                return release in SpecifierSet(self.range)
            except InvalidSpecifier:
                pass  # Poetry, and a bare version, follow npm
        return bool(nodesemver.satisfies(release, self.range.replace(",", " "), loose=False))


def read(language: str, folders: Sequence[Path]) -> Iterator[Wish]:
    """The wishes for `language`, the most exact first. Of each file, the first in `folders`."""
    for name, parse in _FILES.get(language, {}).items():
        if file := next((f / name for f in folders if (f / name).is_file()), None):
            try:
                text, versions = parse(read_text(file))
            except (ValueError, RecursionError) as error:
                raise WalletError(f"cannot read {file}: {error}") from error
            if text:
                yield Wish(language, file, text, versions)


def _first_line(content: str) -> str:
    lines = (line.partition("#")[0].strip() for line in content.splitlines())
    return next(filter(None, lines), "")


def _python_version(content: str) -> tuple[str, str]:
    """As pyenv and uv read it: "3.12.4", "3.13-dev", "cpython@3.12", or a range."""
    line = _first_line(content)
    version = re.match(r"(?:c?python[-@]?)?(\d+(?:\.\d+)?)(?![\dt]|\.\d+t)(?:$|[^.]|\.\w)", line)
    return line, version[1] if version else line


def _pyproject(content: str) -> tuple[str, str]:
    document = tomllib.loads(content)
    text = _text(document, "project", "requires-python")
    text = text or _text(document, "tool", "poetry", "dependencies", "python")
    return text, text


def _node_version(content: str) -> tuple[str, str]:
    """As nvm reads it: "v22.11.0", "22", "lts/jod" or "node"."""
    line = _first_line(content)
    if line.startswith("lts/"):
        return line, _LONG_TERM.get(line.removeprefix("lts/").lower(), line)
    return line, "*" if line in ("node", "stable") else line


def _engines(content: str) -> tuple[str, str]:
    text = _text(json.loads(content), "engines", "node")
    return text, text


def _text(value: Any, *keys: str) -> str:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return "" if value is None else str(value).strip()


_FILES: dict[str, dict[str, Callable[[str], tuple[str, str]]]] = {
    "python": {".python-version": _python_version, "pyproject.toml": _pyproject},
    "nodejs": {".nvmrc": _node_version, ".node-version": _node_version, "package.json": _engines},
}
