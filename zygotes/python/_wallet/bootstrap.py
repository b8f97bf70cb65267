"""The life of a Python zygote: preload, import one function, serve one request.

Opening `function` or `request` in /dev/wallet seals the process and returns in a copy of it, so
the code below runs once from top to bottom. docs/functions.md describes those files.
"""

import gc
import inspect
import json
import os
import sys
import time
import traceback
import uuid
from collections.abc import Callable
from importlib import import_module
from types import CoroutineType
from typing import Any, NamedTuple

import cbor2

from _wallet import entropy, importer, values

# Most functions import some of these, and an import here is paid for once by all of them.
_COMMON_MODULES = ("base64", "datetime", "hashlib", "logging", "math", "pathlib")


class Failure(Exception):
    """A failure whose message is all that the caller needs."""


class Function(NamedTuple):
    """An imported function, and its entry in .wallet/function.json."""

    handler: Callable[..., Any]
    takes_context: bool
    description: dict[str, Any]


class Context:
    """The second argument of a handler written for AWS Lambda."""

    function_version = "$LATEST"
    invoked_function_arn = log_group_name = log_stream_name = ""
    identity = client_context = None

    def __init__(self, description: dict[str, Any]) -> None:
        self.function_name = description["name"]
        self.memory_limit_in_mb = str(description["memory"] >> 20)  # Lambda's is a string too
        self.aws_request_id = str(uuid.uuid4())
        self._deadline = time.monotonic() + description["timeout"]

    def get_remaining_time_in_millis(self) -> int:
        """The time until the function's limit."""
        return max(0, int((self._deadline - time.monotonic()) * 1000))


def main(root: str = "") -> None:
    """Run as the first process of a zygote whose files are under `root`."""
    device = f"{root}/dev/wallet"
    _preload(f"{root}/etc/wallet/preload")
    _prepare_to_seal()
    os.close(os.open(f"{device}/function", os.O_RDONLY))

    entropy.reseed()
    function: Function | str
    try:
        function = _load(f"{root}/function")
    except BaseException as error:
        # Only a reply is sealed to the caller, so the cause waits for a request.
        function = _explain(error)
    _prepare_to_seal()
    with open(f"{device}/request", "rb", buffering=0) as file:
        request = file.readall()

    entropy.reseed()
    process = os.getpid()
    try:
        if isinstance(function, str):
            raise Failure(function)
        outcome, data = "result", _serve(function, request)
    except BaseException as error:
        if os.getpid() != process:
            raise  # a child of the handler ends as it would under plain Python
        outcome, data = "error", _explain(error).encode(errors="backslashreplace")
    _flush()
    if os.getpid() == process:
        with open(f"{device}/{outcome}", "wb") as reply:
            reply.write(data)


def _preload(listing: str) -> None:
    """Import the modules in `listing`. One whose name ends in "?" is allowed to fail."""
    with open(listing) as file:
        names = file.read().split()
    for name in (*_COMMON_MODULES, *names):
        try:
            import_module(name.removesuffix("?"))
        except Exception as error:
            if not name.endswith("?"):
                sys.exit(f"cannot preload {name}:\n{_explain(error)}")
    # cbor2 sets itself up on first use, which would otherwise be in every request.
    cbor2.loads(values.encode({"": [0, 0.5, b"", None, True]}))


def _prepare_to_seal() -> None:
    _flush()
    # A collection writes to every object that it visits, and so would copy the snapshot's pages.
    gc.freeze()


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except Exception:  # the function has closed or replaced it
            continue


def _load(folder: str) -> Function:
    with open(f"{folder}/.wallet/function.json", "rb") as file:
        description = json.load(file)
    if description["version"] != 1:
        raise Failure(f"this zygote cannot run a function of version {description['version']}")
    module_name, _, name = description["handler"].rpartition(".")
    os.chdir(folder)
    importer.add_function_folder(folder)
    module = importer.import_handler_module(folder, module_name)

    if name == "handler" and not hasattr(module, name) and hasattr(module, "lambda_handler"):
        name = "lambda_handler"
    handler = getattr(module, name, None)
    if not callable(handler):
        source = module_name.replace(".", "/") + ".py"
        if hasattr(module, name):
            raise Failure(f"{name} in {source} is not a function but a {type(handler).__name__}")
        own = [k for k, v in vars(module).items() if getattr(v, "__globals__", 0) is vars(module)]
        found = f" (it defines {', '.join(own[:8])})" if own else ""
        raise Failure(f"{source} has no function {name}(event){found}")
    return Function(handler, _takes_context(handler, name), description)


def _takes_context(handler: Callable[..., Any], name: str) -> bool:
    """Whether the handler must be called with (event, context), and not with (event)."""
    try:
        signature = inspect.signature(handler)
    except ValueError:  # some built-in functions have none
        return False
    # A decorator may add or supply arguments, so what it exposes has the last word.
    outer = inspect.signature(handler, follow_wrapped=False)
    counts = (2, 1) if list(signature.parameters)[1:2] == ["context"] else (1, 2)
    for signatures in ((signature, outer), (outer,)):
        for count in counts:
            if all(_accepts(each.bind, count) for each in signatures):
                return count == 2
    raise Failure(f"{name}{signature} must take (event) or (event, context)")


def _accepts(bind: Callable[..., object], count: int) -> bool:
    try:
        bind(*range(count))
    except TypeError:
        return False
    return True


def _serve(function: Function, request: bytes) -> bytes:
    try:
        event = cbor2.loads(request)
    except cbor2.CBORError as error:
        raise Failure(f"the input is not CBOR: {error}") from None
    if function.takes_context:
        result = function.handler(event, Context(function.description))
    else:
        result = function.handler(event)
    if isinstance(result, CoroutineType):
        result = import_module("asyncio").run(result)
    try:
        return values.encode(result)
    except ValueError as error:
        raise Failure(f"the handler's result is not serialisable: {error}") from None


def _explain(error: BaseException) -> str:
    """The traceback of `error`, without the frames of the bootstrap and of the import system."""
    if isinstance(error, Failure):
        return str(error)
    report = traceback.TracebackException.from_exception(error)
    hidden = (os.path.dirname(__file__) + "/", "<frozen importlib")
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(hidden)]
    return "".join(report.format()).rstrip()
