"""Fills in the Serverless Framework's ${variables}, as for a deploy without options.

Nothing is taken from this machine's environment, whose values would end up in wallet.toml.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wallet._build.templates import credentials, documents
from wallet._build.templates.drafts import Budget, Unresolved, as_text, joined, table
from wallet._errors import WalletError
from wallet._system.text import inside

# CloudFormation's ${Name} and ${AWS::Region} are not among these.
_START = re.compile(r"\$\{\s*(?=[a-z]\w*(\(|:(?!:)))")
_MARKS = re.compile(r"""\$\{|[},]|(?<=[\s,])('[^']*'|"[^"]*")""")
_SOURCE = re.compile(r"(\w+)(?:\((.*)\))?(?::(.*))?", re.DOTALL)
_MAX_FILES = 64


class _Absent(Unresolved):
    """A variable that has no value, and so gives way to its fallback."""


class Variables:
    """Those of the configuration `root`, whose files are in `folder`."""

    def __init__(self, root: dict[str, Any], folder: Path) -> None:
        self._root, self._folder, self._budget = root, folder, Budget()
        self._files: dict[Path, Any] = {}
        # The environment variables whose fallbacks were taken.
        self.defaulted: list[str] = []

    def at(self, *path: str) -> Any:
        """The value at `path` in the configuration, or None."""
        return self._below(self._root, path)

    def region(self) -> str:
        return as_text(self.at("provider", "region")) or "us-east-1"

    def value(self, node: Any) -> Any:
        """`node`, with its variables filled in if it is text."""
        with self._budget.step():
            if not isinstance(node, str):
                return node
            parts = list(self._parts(node))
            if len(parts) == 1 and isinstance(parts[0], list):
                return self._first_of(parts[0])
            return joined(
                part if isinstance(part, str) else as_text(self._first_of(part)) or ""
                for part in parts
            )

    def whole(self, node: Any) -> Any:
        """As `value`, at every depth."""
        with self._budget.step():
            if isinstance(value := self.value(node), dict):
                return {key: self.whole(item) for key, item in value.items()}
            return [*map(self.whole, value)] if isinstance(value, list) else value

    def _parts(self, text: str) -> Iterator[str | list[str]]:
        """The plain pieces of `text`, and for each variable its list of sources."""
        done = 0
        while start := _START.search(text, done):
            if start.start() > done:
                yield text[done : start.start()]
            sources, depth, done = [], 0, start.end()
            for mark in _MARKS.finditer(text, done):
                if depth == 0 and mark[0] in ",}":
                    sources.append(text[done : mark.start()].strip())
                    done = mark.end()
                if (depth := depth + (mark[0] == "${") - (mark[0] == "}")) < 0:
                    break
            else:
                raise Unresolved("a variable without its closing brace")
            yield sources
        if done < len(text):
            yield text[done:]

    def _first_of(self, sources: list[str]) -> Any:
        absent: list[_Absent] = []
        for source in sources:
            try:
                value = self._source(source)
            except _Absent as error:
                absent.append(error)
            else:
                self.defaulted += [each.variable for each in absent if each.variable]
                return value
        raise absent[0]

    def _source(self, source: str) -> Any:
        if source[:1] in ("'", '"'):
            return self.value(source[1:-1])
        if source.startswith("${"):
            return self.value(source)
        source = as_text(self.value(source)) or ""
        found = _SOURCE.fullmatch(source)
        if not found or (found[2] is None and found[3] is None):  # a number, a boolean or null
            return None if source == "null" else source
        kind, argument, address = found[1], (found[2] or "").strip("'\" "), (found[3] or "").strip()
        path, shown, value = address.split(".") if address else [], f"${{{source}}}", None
        if kind == "self":
            value = self.at(*path)
            if value is None and address in ("provider.stage", "provider.region"):
                value = self._stage() if path[1] == "stage" else self.region()
        elif kind == "file":
            value = self._below(self._file(argument, shown), path)
        elif kind == "param":
            for stage in (self._stage(), "default"):
                for place in (("params", stage), ("stages", stage, "params")):
                    value = self.at(*place, address) if value is None else value
        elif source in ("sls:stage", "aws:region"):
            value = self._stage() if kind == "sls" else self.region()
        elif kind not in ("env", "opt"):
            raise Unresolved(shown, is_secret=kind == "ssm" and "secret" in address.lower())
        if path and credentials.is_in(path[-1], value):
            raise Unresolved(shown, is_secret=True)
        if value is None:
            raise _Absent(shown, variable=address if kind == "env" else None)
        return value

    def _stage(self) -> str:
        try:
            return as_text(self.at("provider", "stage")) or "dev"
        except _Absent:
            return "dev"

    def _below(self, node: Any, path: Any) -> Any:
        for key in path:
            node = self.value(node)
            if isinstance(node, list):
                node = {str(index): item for index, item in enumerate(node)}
            node = table(node).get(key)
        return self.value(node)

    def _file(self, name: str, shown: str) -> Any:
        try:
            file = inside(self._folder, name)
        except WalletError:
            raise Unresolved(f"{shown}, which is outside the project") from None
        if file.suffix not in (".yml", ".yaml", ".json"):
            raise Unresolved(f"{shown}, which is not YAML or JSON")
        if not file.is_file():
            raise _Absent(f"{shown}, whose file is missing")
        if re.search("secret|credential", file.name.lower()):
            raise Unresolved(f"{shown}, which is a file of secrets")
        if file not in self._files:
            if len(self._files) == _MAX_FILES:
                raise WalletError(f"the template refers to over {_MAX_FILES} files")
            self._files[file] = documents.read(file)
        return self._files[file]
