"""Gives the test's process what a trustlet has of Lambda's surroundings, and takes that back."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from wallet._formats import environment
from wallet._local.runtime import logs

# The defaults of wallet.toml, which a handler's context reports.
_MEMORY, _TIMEOUT = 1 << 30, 300


@contextmanager
def described(name: str, handler: str, folder: str) -> Iterator[dict[str, Any]]:
    """A function's description. Meanwhile the process has those of its variables that it lacked."""
    description = environment.describe(
        name=name,
        handler=handler,
        memory=_MEMORY,
        runtime="python{}.{}".format(*sys.version_info),
        own={key: os.environ[key] for key in environment.COMMON if key in os.environ},
        readable=(),
        preloads=False,
    )
    variables = description["env"] | {"LAMBDA_TASK_ROOT": folder}
    # The time zone would outlast the test, in a C library that has read it.
    added = variables.keys() - os.environ.keys() - {"TZ"}
    os.environ.update({key: variables[key] for key in added})
    try:
        yield description | {"name": name, "memory": _MEMORY, "timeout": _TIMEOUT}
    finally:
        for key in added:
            os.environ.pop(key, None)


@contextmanager
def logging_set_up() -> Iterator[None]:
    root = logging.root
    before = logging.basicConfig, logging.Formatter.converter, root.level
    logs.attach(logging)
    handler = logs._handler
    # Code for Lambda takes the first handler for Lambda's, and pytest has some here too.
    root.handlers.insert(0, root.handlers.pop())
    try:
        yield
    finally:
        root.removeHandler(handler)
        logging.basicConfig, logging.Formatter.converter, level = before
        root.setLevel(level)
        logs._logging = logs._handler = None
