"""Runs test cases in a worker process, and outlives its crash or hang."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORKER = Path(__file__).with_name("worker.py")
ENVIRONMENT = {"HOME": "/tmp", "PATH": "/usr/bin:/bin", "PYTHONDONTWRITEBYTECODE": "1"}


def handler(event):
    """[outcome, detail, seconds] by name, for the `cases` of `unit`, or all if that is None.

    Those that a crash kept from starting are None. A case gets `patience` seconds.
    """
    folder = Path(tempfile.mkdtemp())
    job, journal, output, home = (folder / name for name in ("job", "journal", "output", "home"))
    job.write_text(json.dumps(event))
    journal.touch()
    home.mkdir()
    with output.open("wb") as stream:
        worker = subprocess.Popen(
            [sys.executable, "-P", WORKER, job, journal],
            cwd=home,
            env=ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            stdout=stream,
            stderr=stream,
            start_new_session=True,
        )
    ending = watch(worker, journal, event["patience"])
    entries = [json.loads(line) for line in journal.read_text().splitlines()]
    results = {name: result for entry in entries for name, result in entry.items()}
    waiting = [name for name, result in results.items() if result is None]
    if not entries:
        waiting = event["cases"] or [event["unit"]]
    # Cases run in order, so the first without a result is to blame. If none was loaded, all are.
    for name in waiting[:1] if entries else waiting:
        results[name] = [ending, output.read_bytes()[-2000:].decode(errors="replace"), 0]
    return results


def watch(worker, journal, patience):
    """Waits until `worker` ends or stops writing `journal`. Gives the outcome if it was cut off."""
    size, since = 0, time.monotonic()
    while worker.poll() is None:
        time.sleep(0.5)
        if (now := os.path.getsize(journal)) != size:
            size, since = now, time.monotonic()
        elif time.monotonic() - since > patience:
            worker.kill()
            return "time-out"
    return "crash"


if __name__ == "__main__":
    json.dump(handler(json.load(sys.stdin)), sys.stdout)
