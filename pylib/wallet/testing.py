"""Runs Python handlers in this process for unit tests. NOTHING HERE PROTECTS ANYTHING.

docs/testing.md shows its use.
"""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import Any, Self

# As in a trustlet, a handler finds these after a plain `import wallet`.
from wallet import hooks, objects, secrets, state  # noqa: F401
from wallet._errors import WalletError
from wallet._formats.policy import MAX_BODY
from wallet._local import lambda_setup, modules, requests, runtime, services

__all__ = ["UnprotectedWallet", "provide_storage"]

Handler = Callable[..., Any]
# The function that a test's own code counts as.
_TEST = "test"


def provide_storage() -> None:
    """Let `import storage` and `import nosql` work from now on, as at the top of a test file."""
    if runtime.PROVIDED not in sys.path:
        sys.path.append(runtime.PROVIDED)


class UnprotectedWallet:
    """A context manager for an app with empty storage, no sealed state and no secrets.

    The code inside it counts as one request, so it can use all that a handler can.
    """

    def __init__(self) -> None:
        self._services = services.Services(_TEST)
        self._cleanup, self._loaded = ExitStack(), ExitStack()
        self.storage = runtime.storage.get_instance()
        self.nosql = runtime.nosql.get_instance()

    def __enter__(self) -> Self:
        self._cleanup.enter_context(services.serving(self._services))
        self._cleanup.enter_context(modules.storage_provided())
        self._cleanup.enter_context(lambda_setup.logging_set_up())
        self._cleanup.enter_context(self._loaded)
        self._cleanup.enter_context(requests.without_input(MAX_BODY))
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def secret(self, name: str, value: str, operations: Iterable[str] = ("header",)) -> str:
        """Declare a secret. Its handle is returned, and put in the environment variable `name`."""
        handle = self._active().vault.declare(name, value, operations)
        if name in os.environ:
            self._cleanup.callback(os.environ.update, {name: os.environ[name]})
        else:
            self._cleanup.callback(os.environ.pop, name, None)
        os.environ[name] = handle
        return handle

    def reveal(self, text: str) -> str:
        """`text` with each secret's value in place of its handle, to check what a handler sends."""
        return self._active().vault.reveal(text)

    def load(self, file: str | os.PathLike[str]) -> ModuleType:
        """Import afresh a .py file at the top of a function's folder, and run its hooks."""
        path = Path(file).resolve()
        if path.suffix != ".py" or not path.is_file():
            raise WalletError(f"{path} is not a .py file")
        described = lambda_setup.described(path.stem, f"{path.stem}.handler", str(path.parent))
        with self._active().running(None), requests.none(), described:
            self._loaded.close()
            runtime.api.hooks._forget()
            runtime.logs.configure()
            module = self._loaded.enter_context(modules.imported(path))
            runtime.api.hooks._run_before()
        runtime.api.hooks._run_after()
        return module

    def call(
        self,
        handler: Handler,
        event: Any,
        *,
        name: str | None = None,
        max_object: int = MAX_BODY,
        caller: str | None = None,
    ) -> Any:
        """The result of one request. `name` is the function's, to which its state is bound."""
        call = requests.Call(caller)
        return requests.result(self._run(handler, [self._event(event)], name, max_object, call))

    def chain(
        self,
        stages: Sequence[Handler | Sequence[Handler]],
        event: Any,
        *,
        max_object: int = MAX_BODY,
        caller: str | None = None,
    ) -> Any:
        """The result of one request to a chain. A list among the `stages` is a fan-out."""
        if not stages or not callable(stages[-1]):
            raise WalletError("a chain ends in one stage, not in a fan-out")
        values, call = [self._event(event)], requests.Call(caller)
        for stage in stages:
            branches = [stage] if callable(stage) else stage
            values = [self._run(branch, values, None, max_object, call) for branch in branches]
        return requests.result(values[0])

    def _event(self, event: Any) -> requests.Value:
        return requests.event(event, self._active().vault.new_request())

    def _run(
        self,
        handler: Handler,
        inputs: list[requests.Value],
        name: str | None,
        max_object: int,
        call: requests.Call,
    ) -> requests.Value:
        name = name or getattr(handler, "__name__", type(handler).__name__)
        with self._active().running(name, code=handler.__module__):
            return requests.serve(handler, inputs, name, max_object, call)

    def _active(self) -> services.Services:
        if services.current is not self._services:
            raise WalletError("an UnprotectedWallet works only inside its `with` block")
        return self._services
