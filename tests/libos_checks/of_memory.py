"""Mappings, private and shared."""

import ctypes
import mmap
import os
import signal
import tempfile
import time
from multiprocessing import shared_memory

from support import fork, syscall, wait

MMAP, MPROTECT, MUNMAP, MREMAP = 9, 10, 11, 25
MAP_FIXED, MAP_NORESERVE = 0x10, 0x4000
READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE


def place(size, file=-1, offset=0, protection=READ_WRITE):
    """The address of a fixed shared mapping, which has a private page on each side."""
    start = (
        syscall(MMAP, 0, size + 8192, READ_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, 0) + 4096
    )
    flags = mmap.MAP_SHARED | MAP_FIXED | (mmap.MAP_ANON if file == -1 else 0)
    assert syscall(MMAP, start, size, protection, flags, file, offset) == start
    return start


def check_a_huge_reservation_is_lazy():
    size = 100 << 30
    start = syscall(MMAP, 0, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANON | MAP_NORESERVE, -1, 0)
    page = start + size // 2
    assert syscall(MPROTECT, page, 4096, mmap.PROT_READ | mmap.PROT_WRITE) == 0
    ctypes.memmove(page, b"here", 4)
    assert ctypes.string_at(page, 5) == b"here\0"
    assert wait(fork(lambda: ctypes.string_at(page - 1, 1))) == -signal.SIGSEGV
    assert syscall(MUNMAP, start, size) == 0
    assert syscall(MPROTECT, page, 4096, 0) == "ENOMEM"


def check_growing_and_discarding():
    area = mmap.mmap(-1, 8192, flags=mmap.MAP_PRIVATE)
    area[4094:4098] = b"abcd"
    area.resize(64 << 20)
    area[-1] = 7
    area.madvise(mmap.MADV_DONTNEED, 4096, 4096)
    assert (area[4094:4098], area[-1]) == (b"ab\0\0", 7)


def check_a_private_mapping_grows_into_its_file():
    with tempfile.NamedTemporaryFile(buffering=0) as made, open(os.__file__, "rb", 0) as shipped:
        made.write(os.urandom(5 * 4096))
        for file in (made.fileno(), shipped.fileno()):
            start = syscall(MMAP, 0, 8192, mmap.PROT_READ, mmap.MAP_PRIVATE, file, 4096)
            assert syscall(MUNMAP, start + 4096, 4096) == 0
            assert syscall(MREMAP, start, 4096, 8192, 0) == start
            to = syscall(MMAP, 0, 16384, 0, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, 0)
            assert syscall(MREMAP, start, 8192, 16384, 3, to) == to  # MREMAP_FIXED
            assert ctypes.string_at(to, 16384) == os.pread(file, 16384, 4096)


def check_fork_copies_private_memory_and_shares_the_rest():
    private, shared = mmap.mmap(-1, 4096, flags=mmap.MAP_PRIVATE), mmap.mmap(-1, 4096)
    private[0] = 1

    def change():
        shared[0] = private[0] + 1
        private[0] = 9

    assert wait(fork(change)) == 0
    assert (private[0], shared[0]) == (1, 2)


def check_a_shared_mapping_is_the_file():
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(b"before")
        one, two = mmap.mmap(file.fileno(), 0), mmap.mmap(file.fileno(), 0)
        copy = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        copy[0] = ord("x")
        one[:2] = b"BE"
        one.close()
        os.pwrite(file.fileno(), b"E", 5)
        two.resize(10_000)
        assert two[:7] == os.pread(file.fileno(), 7, 0) == b"BEforE\0"
        assert copy[:1] == b"x"


def check_fixed_anonymous_memory_is_shared_with_children():
    start = place(8192)
    ctypes.memmove(start - 2, b"abcd", 4)
    assert syscall(28, start, 4096, mmap.MADV_DONTNEED) == 0
    reader, writer = os.pipe()

    def change():
        assert ctypes.string_at(start - 2, 4) == b"abcd"
        ctypes.memmove(start - 1, b"BC", 2)
        os.write(writer, b"wxyz")
        assert syscall(0, reader, start + 8190, 4) == 4

    assert wait(fork(change)) == 0
    assert ctypes.string_at(start - 2, 4) + ctypes.string_at(start + 8190, 4) == b"abCdwx\0\0"
    assert syscall(MPROTECT, start, 4096, mmap.PROT_READ) == 0
    assert wait(fork(lambda: ctypes.memset(start, 0, 1))) == -signal.SIGSEGV
    assert syscall(MREMAP, start, 4096, 4096, 3, start - 4096) == start - 4096
    assert syscall(1, writer, start - 4096, 2) == 2
    assert os.read(reader, 9) == ctypes.string_at(start - 4096, 2) == b"Cd"


def check_a_fixed_shared_mapping_is_the_file_at_any_address():
    file = os.memfd_create("")
    os.ftruncate(file, 8192)
    start, wait_on, wake = place(4096, file, 4096, mmap.PROT_READ), 0, 1
    os.pwrite(file, b"old", 4100)
    assert ctypes.string_at(start + 4, 3) == b"old"

    def change():
        assert syscall(MUNMAP, start, 4096) == 0
        own = place(8192, file)
        ctypes.memmove(own + 4100, b"new", 3)
        while syscall(202, own + 4096, wake, 1) == 0:
            time.sleep(0.01)

    child = fork(change)
    assert syscall(202, start, wait_on, 0, 0) == 0
    assert ctypes.string_at(start + 4, 3) == os.pread(file, 3, 4100) == b"new"
    assert wait(child) == 0


def check_named_shared_memory():
    block = shared_memory.SharedMemory(create=True, size=100)

    def change():
        other = shared_memory.SharedMemory(block.name)
        other.buf[5] = 55

    assert wait(fork(change)) == 0
    assert block.buf[5] == 55
    block.close()
    block.unlink()
