"""Runs a few instructions, for what Python cannot do: above all, being a real signal handler."""

import ctypes
import mmap
import struct

from support import libc

SA_SIGINFO = 4
_kept = []


def address_of(buffer):
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def function(code):
    """The C function of up to three integers whose instructions are `code`, in hexadecimal."""
    page = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    page.write(bytes.fromhex(code))
    _kept.append(page)
    return ctypes.CFUNCTYPE(*[ctypes.c_long] * 4)(address_of(page))


def catch(number, action):
    """Has `action` called with the addresses of the siginfo_t and the ucontext_t of a signal.

    The signal must come while the thread is in a call through ctypes.
    """
    kind = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_long, ctypes.c_long)
    _kept.append(handler := kind(lambda _, info, context: action(info, context)))
    address = ctypes.cast(handler, ctypes.c_void_p).value
    assert libc.sigaction(number, struct.pack("Q128xi4xQ", address, SA_SIGINFO, 0), None) == 0


def peek(layout, address):
    return struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))


def poke(layout, address, *values):
    ctypes.memmove(address, struct.pack(layout, *values), struct.calcsize(layout))
