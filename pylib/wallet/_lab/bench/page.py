"""Keeps the results in a Markdown page: its section "Results", and plots in a folder beside it."""

import importlib.util
import re
from pathlib import Path

from wallet._errors import WalletError
from wallet._lab.bench import tables
from wallet._lab.bench.results import Results
from wallet._system.text import read_text

_HEADING = "## Results"
_SECTION = re.compile(rf"^{_HEADING}\s*$.*?(?=^## |\Z)", re.MULTILINE | re.DOTALL)


class Page:
    """Made before a long run, so that what would stop it from being written shows at once."""

    def __init__(self, file: Path) -> None:
        if importlib.util.find_spec("matplotlib") is None:
            raise WalletError("plots need matplotlib: pip install 'wallet-faas[plot]'")
        self._file, self._plots = file, file.with_suffix("")
        self._read()

    def write(self, results: Results) -> None:
        from wallet._lab.bench import plots

        def figure(name: str) -> str:
            drawn = plots.draw(results, name, self._plots / f"{name}.svg")
            return f"![Plot of `{name}`](<{self._plots.name}/{name}.svg>)" if drawn else ""

        text = self._read()
        try:
            self._plots.mkdir(parents=True, exist_ok=True)
            section = f"{_HEADING}\n\n{tables.render(results, figure)}"
            # A page without the section gets it ahead of its others.
            old = _SECTION.search(text) or re.search(r"(?=^## )|\Z", text, re.MULTILINE)
            assert old
            self._file.write_text(
                f"{text[: old.start()]}{section}\n{text[old.end() :]}".rstrip() + "\n"
            )
        except OSError as error:
            raise WalletError(f"cannot write {error.filename}: {error.strerror}") from error

    def _read(self) -> str:
        return read_text(self._file) if self._file.exists() else ""
