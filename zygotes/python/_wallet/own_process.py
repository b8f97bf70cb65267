"""Keeps psutil's handles on the function's own process, whose id is new in each request.

The LibOS still answers to the earlier id, but psutil would look for its children in vain.
"""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any

from _wallet import watch


def adopt(psutil: Any) -> Callable[[], list[Callable[[], object]]]:
    """Note the handles that are made before the snapshot. Returns what gives their renewals."""
    handles: list[Any] = []

    def renew() -> None:
        for handle in handles:
            handle._pid = handle._proc.pid = os.getpid()
            handle._ident, handle._hash = (handle._pid, handle._ident[1]), None

    if start := getattr(getattr(psutil, "Process", None), "_init", None):

        @wraps(start)
        def noting_start(self: Any, *arguments: Any, **options: Any) -> None:
            start(self, *arguments, **options)
            if watch.is_on and self.pid == os.getpid():
                handles.append(self)

        psutil.Process._init = noting_start
    return lambda: [renew] if handles else []
