"""What the checks share."""

import ctypes
import errno
import os
import traceback
from contextlib import contextmanager

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long


def syscall(*arguments):
    """The result of a raw system call, or the name of its error."""
    result = libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    return errno.errorcode[ctypes.get_errno()] if result == -1 else result


@contextmanager
def fails(name):
    try:
        yield
    except OSError as error:
        assert error.errno == getattr(errno, name), f"{error!r}, not {name}"
    else:
        raise AssertionError(f"no {name}")


def fork(action):
    """The id of a new process that runs `action`."""
    if child := os.fork():
        return child
    try:
        action()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def wait(child):
    """The exit code of `child`, or minus the signal that killed it."""
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
