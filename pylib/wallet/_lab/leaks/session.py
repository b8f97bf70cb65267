"""Runs a function under the tracer, in a child process with its zygote's Python and packages."""

import json
import linecache
import marshal
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from wallet._build import cpython, wheels, zygote
from wallet._build.lock import Lock
from wallet._build.project import Source
from wallet._errors import FunctionError, WalletError
from wallet._formats import values
from wallet._lab.leaks.findings import Finding, Line, Outcome, Step

# Only the tracer's package is to be importable from this folder.
_START = (
    "import sys; sys.path += sys.argv[2:]; from _tracer import main;"
    "sys.path.remove(sys.argv[2]); main.main(sys.argv[1])"
)
_FOLLOWED = ("python3.11", "python3.13")
_START_SECONDS = 60
_LOG_SHOWN = 2000


def trace(source: Source, lock: Lock, events: Sequence[Any], timeout: float) -> Outcome:
    """Serve `events` in one process, each within `timeout` seconds."""
    recipe = source.recipe
    if not isinstance(recipe, zygote.Recipe):
        raise WalletError("`wallet leaks` follows Python functions only")
    if recipe.runtime.name not in _FOLLOWED:
        raise WalletError(
            f"`wallet leaks` knows the bytecode of {' and '.join(_FOLLOWED)}, and {source.name} is "
            f'for {recipe.runtime.name}. To check it, set `runtime = "{_FOLLOWED[-1]}"` in a copy'
        )
    pins = lock.pins(recipe)
    python = cpython.install(pins.debian, pins.conda)
    installed = [wheels.install(python, wheel, recipe.requirements) for wheel in pins.wheels]
    libraries = [root / python.site_packages for root in installed]
    libraries += [own for folder in libraries if (own := folder / wheels.PRIVATE).exists()]
    libraries += [python.root / "usr/lib/python3/dist-packages"] * python.is_debians
    libraries.append(cpython.SOURCES)

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        folder, journal, log = scratch / "function", scratch / "journal", scratch / "log"
        _copy(source, folder, timeout)
        job = {"folder": str(folder), "journal": str(journal), "storage": source.settings.storage}
        job |= {"timeout": timeout, "events": [_encode(event) for event in events]}
        (scratch / "job").write_bytes(marshal.dumps(job))
        (scratch / "tmp").mkdir()
        journal.touch()
        command = python.command("-uc", _START, scratch / "job", Path(__file__).parent, *libraries)
        try:
            limit = _START_SECONDS + (1 + len(events)) * timeout
            status = _run(command, scratch, log, limit, source)
        finally:
            # A line that was cut short has no end.
            records = [json.loads(line) for line in journal.read_text().split("\n")[:-1]]
            _remove([Path(record["created"]) for record in records if "created" in record])

        places = _Places(source, folder, [*libraries, python.root / python.prefix / "lib"])
        served = [record for record in records if "request" in record]
        if served and served[0]["error"]:
            raise FunctionError(f"the import failed: {places.restore(served[0]['error'])}")
        outcome = _outcome(served[1:], places)
        if outcome.requests < len(events):
            stage = f"request {len(served)}" if served else "the import"
            outcome.failures.append(f"{stage} {places.restore(_ending(log, status, timeout))}")
        return outcome


def _encode(event: Any) -> bytes:
    """Decoding this gives each request objects of its own."""
    handles: dict[object, str] = {}
    sent = values.encode(
        event, "input", lambda it: handles.setdefault(it, f"wallet-input-{os.urandom(32).hex()}")
    )
    return marshal.dumps(values.decode(b"".join(sent)), 2)


def _copy(source: Source, folder: Path, timeout: float) -> None:
    """Lay out what `wallet run` would pack. The handler may write to this copy."""
    description = {"version": 1, "handler": source.handler, "name": source.name}
    description |= {"memory": source.settings.memory, "timeout": timeout}
    description["arn"] = source.environment["arn"]
    description["warmup"] = [] if source.settings.warmup is None else [source.settings.warmup]
    try:
        (folder / ".wallet").mkdir(parents=True)
        (folder / ".wallet/function.json").write_text(json.dumps(description))
        for name, file in source.selection.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder / name)
    except OSError as error:
        raise WalletError(f"cannot copy {error.filename}: {error.strerror}") from error


def _run(
    command: Sequence[str | Path], scratch: Path, log: Path, limit: float, source: Source
) -> int:
    # As in a trustlet, it gets none of the user's variables, which may hold credentials.
    environment = {"PATH": os.defpath, "HOME": str(scratch / "tmp"), "TMPDIR": str(scratch / "tmp")}
    environment |= source.environment["env"] | {"LAMBDA_TASK_ROOT": str(scratch / "function")}
    secrets = (*source.settings.secrets, *source.readable)
    environment |= {name: f"wallet-secret-{os.urandom(16).hex()}" for name in secrets}
    with log.open("wb") as output:
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=output,
            env=environment,
            start_new_session=True,
        )
    try:
        # The child keeps each request's limit itself. This one holds if the handler undoes that.
        with suppress(subprocess.TimeoutExpired):
            child.wait(limit)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
    return child.wait()


def _remove(created: Sequence[Path]) -> None:
    """Take the requests' new files out of /tmp, where they would hide a finding the next time."""
    for path in reversed(created):
        if path.parent.resolve().is_relative_to("/tmp"):
            with suppress(OSError):
                path.rmdir() if path.is_dir() else path.unlink()


def _ending(log: Path, status: int, timeout: float) -> str:
    """Why the process ended early."""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - (1 << 16)))
        text = file.read().decode(errors="replace")
    if "Timeout (" in text:
        frames = text.rpartition("Timeout (")[2].splitlines()
        inner = [line for line in frames if "File" in line and "/_tracer/" not in line][:4]
        return "\n".join([f"took over {timeout:g} s: raise --timeout, or give less input", *inner])
    return f"ended the process with status {status}\n{text[-_LOG_SHOWN:]}".rstrip()


class _Places:
    """Turns the child's file names into those that the user knows."""

    def __init__(self, source: Source, folder: Path, libraries: Sequence[Path]) -> None:
        files = source.selection.files
        self._own = {str(folder / name): _nearby(file) for name, file in files.items()}
        self._libraries = libraries

    def restore(self, text: str) -> str:
        for copy, original in self._own.items():
            text = text.replace(f'"{copy}"', f'"{original}"')
        return text

    def line(self, file: str, number: int) -> Line:
        source = linecache.getline(file, number).strip()
        if file in self._own:
            return Line(self._own[file], number, source)
        root = next((root for root in self._libraries if Path(file).is_relative_to(root)), None)
        return Line(str(Path(file).relative_to(root)) if root else file, number, source)

    def step(self, step: dict[str, Any]) -> Step:
        caller = self.line(*step["caller"]) if step["caller"] else None
        return Step(step["request"], step["text"], self.line(step["file"], step["line"]), caller)


def _nearby(file: Path) -> str:
    return str(file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file)


def _outcome(requests: Sequence[dict[str, Any]], places: _Places) -> Outcome:
    findings = [
        Finding(
            found["place"],
            places.step(found["write"]),
            [places.step(step) for step in found["reads"]],
            [places.step(step) for step in found["path"]],
        )
        for found in (requests[-1]["findings"] if requests else [])
    ]
    findings.sort(key=lambda each: (each.kind, each.write.nearest.file, each.write.nearest.number))
    errors: dict[str, int] = {}
    for record in requests:
        if record["error"]:
            errors.setdefault(places.restore(record["error"]), record["request"])
    failures = [f"request {number} failed: {error}" for error, number in errors.items()]
    return Outcome(len(requests), findings, failures)
