"""Gives the test's process what a trustlet has of Lambda's surroundings, and takes that back."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from wallet._local.runtime import logs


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
