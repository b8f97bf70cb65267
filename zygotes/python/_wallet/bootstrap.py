"""The life of a Python zygote: preload, import one function, serve its requests.

Opening /dev/wallet/function, and the first read of a request, seal the process and return in a
copy of it. Whatever can be done before a seal is, since every copy then has it for nothing.
"""

import gc
import os
import sys
import time
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import CoroutineType
from typing import Any

from _wallet import (
    ahead,
    api,
    entropy,
    environment,
    exchange,
    failures,
    forking,
    handlers,
    importer,
    logs,
    renewal,
    values,
    watch,
)
from _wallet.api import hooks
from _wallet.failures import Failure
from _wallet.handlers import Context, Function
from _wallet.plan import Plan
from _wallet.start import Start

# Most functions import some of these, and they add little to a zygote's start.
_COMMON_MODULES = ("datetime", "math")
_HEAP_ROOM = 8 << 20
_STDOUT: Any = sys.stdout
_STDERR = sys.stderr


def main(root: str = "") -> None:
    """Run as the first process of a zygote whose files are under `root`."""
    parent = os.getppid()
    exchange.connect(f"{root}/dev/wallet")
    device = os.open(f"{root}/dev/wallet/snapshot", os.O_RDWR)
    plan = Plan(f"{root}/dev/wallet")
    provide_wallet()
    # `multiprocessing` runs the module of this name in each interpreter that it starts.
    sys.modules["__main__"].__spec__ = ModuleSpec("_wallet.spawned", None)
    listed = importer.read(f"{root}/etc/wallet/preload").decode().split()
    preloaded = [name for name in listed if name not in plan.unloaded]
    importer.observe()
    logs.install()
    entropy.install()
    forking.install()
    watch.start(device, f"{root}/function")
    if preloaded and not plan.has_variables:
        environment.note_lookups()
    _preload(preloaded)
    _rehearse(parent)
    _grow_heap()
    importer.add_function_folder(f"{root}/function")
    start = Start(f"{root}/function", plan, lambda function: _warm_up(function, parent))
    renewals = renewal.prepare(device)
    _prepare_to_seal()
    os.close(os.open(f"{root}/dev/wallet/function", os.O_RDONLY))

    renewal.run(renewals)
    renewals = start.before_snapshot(device, preloaded)
    is_unfinished = start.is_unfinished
    _prepare_to_seal()

    # When the request began, if it has had work to do ahead of the handler.
    began = None
    if is_unfinished and not plan.reached:
        is_unfinished = False
        os.write(device, b"s")
        began = time.monotonic()
        renewal.run(renewals)
        renewals = []
        start.finish()
    function = start.function
    while True:
        request = exchange.receive()
        if renewals:
            renewal.run(renewals)
        if is_unfinished and request != exchange.TRIAL:
            began = time.monotonic()
            start.finish()
            function, is_unfinished = start.function, False
        if request == exchange.TRIAL and (is_unfinished or not isinstance(function, str)):
            exchange.end(exchange.answer_with({"notices": [*plan.notices.values()]}))
        elif isinstance(function, str):
            exchange.end(exchange.failure(failures.IMPORT_FAILED, function))
        else:
            _serve(function, request, parent, bool(hooks._after), began)
        # Only a function that keeps its state gets here, and then with its next request.
        renewals, began = entropy.shared, None
        if app_store := sys.modules.get("_wallet.app_store"):
            app_store.disconnect()


def provide_wallet() -> None:
    """Make `import wallet` give a function's interface, unless a requirement has that name."""
    if not PathFinder.find_spec("wallet"):
        sys.modules["wallet"] = api
        sys.modules |= {f"wallet.{name}": getattr(api, name) for name in api.__all__}


def _preload(names: list[str]) -> None:
    """Import those modules. One whose name ends in "?" is allowed to fail."""
    for name in _COMMON_MODULES:
        import_module(name)
    gc.freeze()
    gc.enable()
    for name in names:
        watch.part = name
        try:
            import_module(name.removesuffix("?"))
        except BaseException as error:
            if not name.endswith("?"):
                sys.exit(f"cannot preload {name}:\n{failures.explain(error)}")
            failures.note_preload(name.removesuffix("?"), error)


def _rehearse(parent: int) -> None:
    """Import and serve a made-up function, so that no real one is the first to run this code.

    A first run fills the interpreter's caches, and a copy of a snapshot would pay for those pages.
    """
    event = values.encode({"": [0, 0.5, b"", None, True, "text" * 60]})
    for _ in range(ahead.REHEARSALS):
        environment.rehearse()
        function = handlers.load_rehearsal()
        watch.faults()
        exchange.rehearse()
        _serve(function, b"\0" + event, parent)
        exchange.rehearse()
        _serve(Function(lambda *_: None, True, function.description), b"\0" + event, parent)
    handlers.forget_trace()


def _grow_heap() -> None:
    """Leave malloc room that is mapped but untouched, as it has in a process that has run a while.

    A trustlet keeps such pages from one request to the next, but none that a request maps.
    """
    # glibc maps the first block apart, and once that is freed takes any smaller one from the heap.
    for size in (_HEAP_ROOM + (1 << 20), _HEAP_ROOM):
        bytes(size)


def _warm_up(function: Function, parent: int) -> None:
    for event in function.description.get("warmup", ()):
        exchange.rehearse()
        if cause := _serve(function, b"\0" + values.encode(event), parent):
            raise Failure(f"the `warmup` request of wallet.toml failed:\n{cause}")


def _prepare_to_seal() -> None:
    _flush()
    # A collection writes to every object that it visits, and so would copy the snapshot's pages.
    gc.freeze()


def _flush() -> None:
    # The zygote's streams hold nothing back, and a flush would cost every request some pages.
    if _STDOUT.write_through and sys.stdout is _STDOUT and sys.stderr is _STDERR:
        return
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except Exception:  # the function has closed or replaced it
            continue


def _serve(
    function: Function,
    request: bytes,
    parent: int,
    restores: bool = False,
    began: float | None = None,
) -> str | None:
    """Answer `request`, and give the cause if that was a failure."""
    cause = None
    try:
        if restores:
            began = time.monotonic() if began is None else began
            hooks._run_after()
        event = exchange.begin(request, function.description)
        if function.takes_context:
            request_id, caller = exchange.context()
            spent = 0 if began is None else time.monotonic() - began
            context = Context(function.description, request_id, caller, spent)
            result = function.handler(event, context)
        else:
            result = function.handler(event)
        if type(result) is CoroutineType:
            result = _await(result)
        # A child of the handler ends as it would under plain Python.
        if os.getppid() != parent:
            sys.exit()
        answer = exchange.answer_with(result)
    except BaseException as error:
        if os.getppid() != parent:
            raise
        cause = failures.explain(error)
        answer = exchange.failure(failures.public(error), cause)
    _flush()
    exchange.end(answer)
    return cause


def _await(coroutine: Any) -> Any:
    return importer.standard("asyncio").run(coroutine)
