"""A function that does what its caller asks, machine code included."""

import ctypes
import mmap
import os
import random
import time

state = {"value": "snapshot"}
buffer = ctypes.create_string_buffer(b"snapshot", 64)


def execute(code, argument=0):
    page = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    page.write(code)
    address = ctypes.addressof(ctypes.c_char.from_buffer(page))
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_uint64)(address)(argument)


def signal_of(code, argument=0):
    """The signal that ends a child process that executes `code`, or 0."""
    if not (child := os.fork()):
        execute(code, argument)
        os._exit(0)
    return -os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def swap(value, hold=0):
    """What memory and /tmp held, and what they hold `hold` seconds after `value` was put there."""

    def look():
        return [state["value"], buffer.value.decode(), os.listdir("/tmp")]

    before = look()
    state["value"], buffer.value = value, value.encode()
    os.mkdir(f"/tmp/{value}")
    time.sleep(hold)
    return [before, look(), random.random()]


def same(value):
    return value


def peek(address, length):
    return ctypes.string_at(address, length)


def hold(text, seconds):
    """Prints and returns `text` backwards, which it holds for `seconds` first."""
    backwards = text[::-1]
    print(backwards)
    time.sleep(seconds)
    return backwards


def count(rounds):
    """Work that needs every register to last: integers, floats and the processor's name."""
    total = 0.0
    for number in range(rounds):
        total += number * 0.5
    return total, execute(bytes.fromhex("53 31c0 0fa2 89d8 5b c3"))  # CPUID 0, EBX


def litter(size):
    area = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    area.write(b"x" * size)
    state["litter"] = area


def scavenge(size):
    """The bytes that are not zero in fresh pages, each of which gets a frame by a write."""
    area = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    area[::4096] = bytes(size // 4096)
    return size - area[:].count(0)


def hoard():
    pieces = []
    while True:
        pieces.append(b"x" * (1 << 20))


def multiply():
    while True:
        os.fork()


def handler(event):
    name, *arguments = event
    return globals()[name](*arguments)
