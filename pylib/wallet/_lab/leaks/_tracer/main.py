"""The handler's process: imports the function, then serves the events one after the other."""

import faulthandler
import inspect
import json
import marshal
import os
import sys
import threading
from itertools import count
from typing import Any, TextIO

from _wallet import failures, handlers
from _wallet.api import hooks

from . import entry, services, stack
from .files import Files
from .frames import Tracer
from .instructions import HANDLERS
from .labels import Mark, Site

# Beyond so many of an event's fields, a whole dict has one label.
_MAX_FIELDS = 64


def main(job_file: str) -> None:
    """Do the job, and append what happens to its journal, so that a crash loses little."""
    stack.check()
    with open(job_file, "rb") as file:
        job = marshal.load(file)
    with open(job["journal"], "a", buffering=1) as journal:
        _run(job, journal)
    sys.stdout.flush()
    os._exit(0)  # as in a trustlet, threads that are still running end here


def _run(job: dict[str, Any], journal: TextIO) -> None:
    def record(**fields: Any) -> None:
        journal.write(json.dumps(fields) + "\n")

    # This ends the process even if it is stuck in native code, and prints where.
    faulthandler.dump_traceback_later(job["timeout"], exit=True)
    services.install(job["storage"])
    try:
        function = handlers.load(job["folder"], handlers.describe(job["folder"]))
        # What a warm-up leaves is in the snapshot, like what the import sets.
        for event in function.description["warmup"]:
            entry.serve(function.handler, event, _context(function))
        hooks._run_before()
        hooks._run_after()
    except BaseException as error:
        record(request=0, error=_explain(error))
        return
    record(request=0, error=None)

    tracer = Tracer(job["folder"], Files(lambda path: record(created=path)), HANDLERS)
    threading.settrace(tracer.enter)
    code = getattr(inspect.unwrap(function.handler), "__code__", None)
    site = Site(code.co_filename, code.co_firstlineno, "", True) if code else tracer.last_return
    for data in job["events"]:
        faulthandler.dump_traceback_later(job["timeout"], exit=True)
        failure = _serve(tracer, site, function.handler, marshal.loads(data), _context(function))
        record(request=tracer.ledger.request, error=failure, findings=tracer.ledger.end())
        tracer.heap.prune()


def _context(function: handlers.Function) -> list[Any]:
    if not function.takes_context:
        return []
    return [handlers.Context(function.description, os.urandom(16).hex(), None)]


def _serve(tracer: Tracer, site: Site, handler: Any, event: Any, context: list[Any]) -> str | None:
    """Trace one request. Returns why it failed, if it did."""
    tracer.ledger.begin()
    tracer.last_return, tracer.thrown = site, None
    tracer.handed = {id(event): (event, _label(tracer, site, event, "event", count()))}
    sys.settrace(tracer.enter)
    try:
        entry.serve(handler, event, context)
    except BaseException as error:
        sys.settrace(None)
        tracer.ledger.output(tracer.thrown, tracer.last_return, "raised to the caller")
        return _explain(error)
    is_whole = sys.gettrace() == tracer.enter
    sys.settrace(None)
    return None if is_whole else "tracing was turned off, so a part of it was not followed"


def _explain(error: BaseException) -> str:
    """Its traceback, from the first frame that is not the tracer's."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    return failures.explain(error.with_traceback(frames))


def _label(tracer: Tracer, site: Site, value: Any, name: str, fields: "count[int]") -> Mark:
    """Give each field of an event a label of its own. Returns that of `value` as a whole."""
    if type(value) is not dict or len(value) > _MAX_FIELDS or next(fields) > _MAX_FIELDS:
        return tracer.ledger.source(name, site)
    for key, item in value.items():
        next(fields)
        label = _label(tracer, site, item, f"{name}[{key!r:.40}]", fields)
        write = tracer.heap.new_write(site, "the event", label)
        write.literal = True
        tracer.heap.store(value, key, value, item, write)
    return None
