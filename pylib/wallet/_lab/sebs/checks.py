"""Compares a function's outcome in a trustlet with its native one: exactly, wherever that holds."""

import csv
import io
import json
import math
import re
import zipfile
from collections.abc import Callable
from typing import Any

from wallet._errors import WalletError
from wallet._lab.sebs.native import Native, Outcome, stored_key

_LEAST_PSNR = 35

_Check = Callable[[Outcome, Outcome, Native], bool]


def _result(outcome: Outcome) -> Any:
    """The Python functions wrap their results, and the Node.js ones do not."""
    return outcome.value["result"] if isinstance(outcome.value, dict) else outcome.value


def _same_result(found: Outcome, native: Outcome, _: Native) -> bool:
    return bool(_result(found) == _result(native))


def _same_page(found: Outcome, native: Outcome, _: Native) -> bool:
    """The page shows the time and unseeded random numbers."""
    return (
        len({re.sub(r"\d+(\.\d+)?(\s[AP]M)?", "0", _result(each)) for each in (found, native)}) == 1
    )


def _same_rank(found: Outcome, native: Outcome, _: Native) -> bool:
    """igraph sums the ranks on several threads, so the last digits vary between native runs."""
    return math.isclose(_result(found), _result(native), rel_tol=1e-9)


def _same_object(found: Outcome, native: Outcome, _: Native) -> bool:
    return found.stored is not None and found.stored == native.stored


def _same_archive(found: Outcome, native: Outcome, _: Native) -> bool:
    """An archive has its files' times. It may also hold itself, as far as it had been written."""

    def members(outcome: Outcome) -> dict[str, bytes]:
        with zipfile.ZipFile(io.BytesIO(outcome.stored or b"")) as archive:
            return {name: archive.read(name) for name in archive.namelist() if "/" in name}

    return members(found) == members(native) != {}


def _rows(outcome: Outcome) -> list[list[str]]:
    return list(csv.reader((outcome.stored or b"").decode().splitlines()))


def _same_columns(found: Outcome, native: Outcome, _: Native) -> bool:
    """How many round trips there are depends on how long each took."""
    header, *rows = _rows(found)
    times = [float(time) for _, sent, received in rows for time in (sent, received)]
    return header == _rows(native)[0] and times == sorted(times) != []


def _same_round_trips(found: Outcome, native: Outcome, programs: Native) -> bool:
    numbers = [[row[0] for row in _rows(each)] for each in (found, native)]
    return numbers[0] == numbers[1] and _same_columns(found, native, programs)


def _same_video(found: Outcome, native: Outcome, programs: Native) -> bool:
    """The encoder's output depends on the number of CPUs and on their features."""
    frames = []
    for name, outcome in (("found.mp4", found), ("native.mp4", native)):
        (programs.scratch / name).write_bytes(outcome.stored or b"")
        listing = programs.ffmpeg("-i", name, "-an", "-f", "framecrc", "-")
        frames.append([line.rpartition(", 0x")[0] or line for line in listing.splitlines()])
    if frames[0] != frames[1]:
        return False
    compare = ("-lavfi", "psnr=stats_file=-", "-f", "null", "-")
    report = programs.ffmpeg("-i", "found.mp4", "-i", "native.mp4", *compare)
    return min(map(float, re.findall(r"psnr_avg:(\S+)", report))) >= _LEAST_PSNR


_EQUAL = (_same_result, "equal to the native result")
_STORED = (_same_object, "the stored object equals the native one, byte for byte")
_CHECKS: dict[str, tuple[_Check, str]] = {
    "010.sleep": _EQUAL,
    "020.network-benchmark": (_same_round_trips, "the native table's round trips, but for times"),
    "030.clock-synchronization": (_same_columns, "the native table's columns, with times in order"),
    "040.server-reply": _EQUAL,
    "110.dynamic-html": (_same_page, "equal to the native page, but for its time and numbers"),
    "120.uploader": _STORED,
    "130.crud-api": _EQUAL,
    "210.thumbnailer": _STORED,
    "220.video-processing": (_same_video, f"the native frames, each to a PSNR of {_LEAST_PSNR} dB"),
    "311.compression": (_same_archive, "the stored archive has the native one's files"),
    "411.image-recognition": _EQUAL,
    "501.graph-pagerank": (_same_rank, "equal to the native result, to 9 digits"),
    "502.graph-mst": _EQUAL,
    "503.graph-bfs": _EQUAL,
    "504.dna-visualisation": _STORED,
}


def check(name: str, found: Outcome, native: Outcome, programs: Native) -> str:
    """Say in what sense `found` is the `native` outcome, or raise if it is not."""
    same, words = _CHECKS[name]
    # As JSON, since that is how the native result came.
    found = Outcome(json.loads(json.dumps(found.value)), found.stored)
    try:
        if _shape(found.value) == _shape(native.value) and same(found, native, programs):
            return words
    except (ValueError, TypeError, zipfile.BadZipFile) as error:
        raise WalletError(f"the output of {name} is not of the native kind: {error}") from error
    raise WalletError(f"{name} gave {_shown(found)}, but natively {_shown(native)}")


def _shape(value: Any) -> Any:
    """The keys of a result, and the key of the object that it names without its random part."""
    key = re.sub(r"\.[0-9a-f]{8}(?=\.|$)", "", stored_key(value) or "")
    return (sorted(value), key) if isinstance(value, dict) else None


def _shown(outcome: Outcome) -> str:
    stored = "" if outcome.stored is None else f" and stored {outcome.stored!r:.60}"
    return f"{outcome.value!r:.300}{stored}"
