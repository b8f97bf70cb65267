"""Imports a function, finds its handler and works out how to call that."""

import json
import os
import sys
import time
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

from _wallet import ahead, importer, logs
from _wallet.failures import Failure

# As in `inspect`, which is slow to import.
_CO_VARARGS, _CO_COROUTINE = 0x4, 0x80
_decode = json.JSONDecoder().raw_decode
_REHEARSAL_FOLDER = f"{os.path.dirname(__file__)}/rehearsal"
_REHEARSAL = b"""{"version": 1, "handler": "_wallet_rehearsal.handler", "timeout": 1.0,
    "warmup": [], "name": "", "memory": 0}"""
_TRACE = os.environ.encodekey("_X_AMZN_TRACE_ID")
# Through `os.environ` itself, setting a variable would add a tenth to an empty request.
_VARIABLES = vars(os.environ)["_data"]
_encode = str if os.name == "nt" else str.encode


class Function(NamedTuple):
    """An imported function, and its entry in .wallet/function.json."""

    handler: Callable[..., Any]
    takes_context: bool
    description: dict[str, Any]


class Identity:
    """The Amazon Cognito identity of a caller, who has none here."""

    cognito_identity_id = cognito_identity_pool_id = None

    def __repr__(self) -> str:
        return "CognitoIdentity([cognito_identity_id=None,cognito_identity_pool_id=None])"


_NO_IDENTITY = Identity()


class Context:
    """The second argument of a handler: AWS Lambda's, and the caller's name."""

    def __init__(
        self, description: dict[str, Any], request: str, caller: str | None, spent: float = 0
    ) -> None:
        """`spent` is how many seconds of its limit the request has used."""
        # An archive of an earlier Wallet has neither variables nor an ARN.
        variables = description.get("env", {})
        self.aws_request_id = request
        self.log_group_name = variables.get("AWS_LAMBDA_LOG_GROUP_NAME", "")
        self.log_stream_name = variables.get("AWS_LAMBDA_LOG_STREAM_NAME", "")
        self.function_name = description["name"]
        self.memory_limit_in_mb = str(description["memory"] >> 20)  # Lambda's is a string too
        self.function_version = "$LATEST"
        self.invoked_function_arn = description.get("arn", "")
        self.client_context = self.tenant_id = None
        self.identity = _NO_IDENTITY
        self.caller = caller
        # X-Ray's SDK logs a warning or an error for each call that it sees outside a trace.
        trace = f"Root=1-{request[:8]}-{request[8:]};Parent={request[16:]};Sampled=0"
        _VARIABLES[_TRACE] = _encode(trace)
        self._deadline = time.monotonic() + description["timeout"] - spent

    def get_remaining_time_in_millis(self) -> int:
        """The time until the function's limit."""
        return max(0, int((self._deadline - time.monotonic()) * 1000))

    def log(self, msg: object) -> None:
        """Add `msg` to the log as it is."""
        sys.stdout.write(str(msg))

    def w3c(self) -> dict[str, str]:
        """The trace context of the request, which has none here."""
        return {}

    def __repr__(self) -> str:
        fields = (f"{name}={value}" for name, value in vars(self).items() if name[0] != "_")
        return f"LambdaContext([{','.join(fields)}])"


def forget_trace() -> None:
    """Undo what a `Context` has put in the environment."""
    _VARIABLES.pop(_TRACE, None)


def describe(folder: str) -> dict[str, Any]:
    """The description of the function in `folder`, which is then ready to be imported."""
    os.chdir(folder)
    importer.add_function_folder(folder)
    return _describe(importer.read(f"{folder}/.wallet/function.json"))


def load_rehearsal() -> Function:
    """Import a function that echoes its event, and forget its module."""
    sys.path.insert(0, _REHEARSAL_FOLDER)
    function = load(_REHEARSAL_FOLDER, _describe(_REHEARSAL))
    sys.path.remove(_REHEARSAL_FOLDER)
    del sys.modules[function.handler.__module__]
    return function


def _describe(text: bytes) -> dict[str, Any]:
    description: dict[str, Any] = _decode(text.decode())[0]
    if description["version"] != 1:
        raise Failure(f"this zygote cannot run a function of version {description['version']}")
    return description


def load(folder: str, description: dict[str, Any]) -> Function:
    """Import the function in `folder`."""
    module_name, _, name = description["handler"].replace("/", ".").rpartition(".")
    logs.configure()
    module, code = importer.import_handler_module(folder, module_name)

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

    takes_context = _takes_context(handler, name)
    # What each request would import is imported once, for the snapshot.
    if isinstance(handler, FunctionType) and handler.__code__.co_flags & _CO_COROUTINE:
        importer.standard("asyncio")
    ahead.prepare(module, code)
    return Function(handler, takes_context, description)


def _takes_context(handler: Callable[..., Any], name: str) -> bool:
    """Whether the handler must be called with (event, context), and not with (event)."""
    if type(handler) is FunctionType and not (vars(handler) or handler.__defaults__):
        code = handler.__code__
        is_plain = not (code.co_kwonlyargcount or code.co_flags & _CO_VARARGS)
        if is_plain and code.co_argcount in (1, 2):
            return code.co_argcount == 2
    return bool(importer.standard("_wallet.arguments").takes_context(handler, name))
