"""Finds the files of a trace, under the names that Azure and InVitro give them."""

import re
from pathlib import Path

from wallet._errors import WalletError

_INVOCATIONS = re.compile(r"invocations(_per_function_md)?", re.IGNORECASE)


def locate(trace: Path, durations: Path | None) -> list[Path]:
    """The file of invocations that `trace` is or holds, then its durations if there are any."""
    try:
        if trace.is_dir():
            trace = _only_trace(trace)
        if not trace.is_file():
            raise WalletError(f"{trace} is not a regular file: save the trace first")
        durations = durations or _durations_beside(trace)
    except OSError as error:
        raise WalletError(f"cannot read {error.filename}: {error.strerror}") from error
    return [trace, durations] if durations else [trace]


def _only_trace(folder: Path) -> Path:
    tables = sorted(f for f in folder.iterdir() if f.suffix.lower() in (".csv", ".tsv", ".txt"))
    traces = [file for file in tables if _INVOCATIONS.match(file.name)] or tables
    if not traces:
        raise WalletError(f"{folder} has no CSV file")
    if len(traces) > 1:
        names = ", ".join(file.name for file in traces[:4]) + (", ..." if traces[4:] else "")
        raise WalletError(f"{folder} has several traces ({names}): name one")
    return traces[0]


def _durations_beside(trace: Path) -> Path | None:
    if not _INVOCATIONS.search(trace.name):
        return None
    names = [
        _INVOCATIONS.sub(word, trace.name, 1).lower()
        for word in ("durations", "function_durations_percentiles")
    ]
    return next((f for f in sorted(trace.parent.iterdir()) if f.name.lower() in names), None)
