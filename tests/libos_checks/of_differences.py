"""What holds in a trustlet and not on Linux. The tests judge what those without `check_` do."""

import ctypes
import mmap
import os
import random
import resource
import shutil
import signal
import socket
import struct
import threading
import time
from pathlib import Path

from machine_code import function
from of_controls import ALLOW, RETURN, install
from of_memory import MAP_FIXED, place
from support import fails, fork, syscall, wait


def check_only_tmp_is_writable_and_it_starts_empty():
    assert os.listdir("/tmp") == os.listdir("/dev/shm") == []
    for path in ("/new", "/function/function.py", "/usr/lib/new"):
        with fails("EROFS"):
            Path(path).write_text("")
    Path("/tmp/left-behind").write_text("")


def check_a_generator_cannot_rely_on_wipe_on_fork():
    with fails("EINVAL"):
        mmap.mmap(-1, 4096, flags=mmap.MAP_PRIVATE).madvise(18)


def check_a_private_mapping_of_a_deleted_file_cannot_grow():
    (path := Path("/tmp/mapped")).write_bytes(b"x" * 8192)
    with path.open("rb") as file:
        start = syscall(9, 0, 4096, mmap.PROT_READ, mmap.MAP_PRIVATE, file.fileno(), 0)
    path.unlink()
    assert syscall(25, start, 4096, 8192, 1) == "ENOMEM"
    path.write_bytes(b"y" * 8192)
    assert syscall(25, start, 4096, 8192, 1) == "ENOMEM"


def check_all_of_proc_and_sys_can_be_read():
    inodes = []
    for folder, _, files in (*os.walk("/proc"), *os.walk("/sys")):
        paths = [Path(folder, name) for name in files if "/fd" not in folder]
        for path in paths:
            path.read_bytes()
            assert path.is_symlink() or str(path.resolve()) == str(path)
        assert os.path.samefile(f"{folder}/..", os.path.dirname(folder))
        inodes += [path.lstat().st_ino for path in (Path(folder), *paths)]
    assert len(inodes) == len(set(inodes)) > 150


def check_a_sleep_counts_as_idle_time():  # a busy Linux has none
    def idle():
        return float(Path("/proc/uptime").read_text().split()[1])

    before = idle()
    time.sleep(0.2)
    assert idle() - before > 0.1


def check_the_shell_is_bash():  # as on AWS Lambda
    assert os.system("[[ -n $BASH_VERSION ]]") == 0


def check_addresses_are_said_not_to_be_random():
    assert syscall(135, 0xFFFF_FFFF) == 0x4_0000


def check_a_process_cannot_have_a_shared_page_at_two_addresses():
    os.ftruncate(file := os.memfd_create(""), 8192)
    start, fixed = place(4096, file), mmap.MAP_SHARED | MAP_FIXED
    assert syscall(9, start, 4096, mmap.PROT_READ, fixed, file, 0) == start
    assert syscall(9, start + 4096, 4096, mmap.PROT_READ, fixed, file, 0) == "EINVAL"
    assert syscall(9, 0, 4096, mmap.PROT_READ, mmap.MAP_SHARED, file, 0) == "EINVAL"
    with mmap.mmap(file, 4096, offset=4096):
        assert syscall(9, start, 4096, mmap.PROT_READ, fixed, file, 4096) == "EINVAL"
    assert syscall(25, start, 4096, 8192, 1) == "ENOMEM"


# A container's first process may have set this on Linux.
def check_a_filter_needs_no_new_privileges():
    assert install((RETURN, ALLOW)) == "EACCES"


def check_strict_seccomp_allows_little():  # Linux refuses it under a container's filter
    def confined(number):
        # prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT), then the call in RDX with 7
        function("b89d000000 0f05 89d0 bf07000000 0f05 c3")(22, 1, number)

    assert [wait(fork(lambda n=n: confined(n))) for n in (60, 39)] == [7, -signal.SIGKILL]


# Linux has the next three, but not on every kernel or file system, or for root.
def check_extended_attributes():
    Path("/tmp/file").touch()
    os.setxattr("/tmp/file", "user.colour", b"red")
    with fails("EEXIST"):
        os.setxattr("/tmp/file", "user.colour", b"blue", os.XATTR_CREATE)
    shutil.copy2("/tmp/file", "/tmp/copy")
    os.removexattr("/tmp/file", "user.colour")
    assert (os.listxattr("/tmp/file"), os.getxattr("/tmp/copy", "user.colour")) == ([], b"red")


def check_udp_lite_has_ports_of_its_own():
    lite = socket.socket(type=socket.SOCK_DGRAM, proto=socket.IPPROTO_UDPLITE)
    plain = socket.socket(type=socket.SOCK_DGRAM)
    for each in (plain, lite):
        each.bind(("127.0.0.1", 5000))
    for each, message in ((lite, b"lite"), (plain, b"plain")):
        each.sendto(message, ("127.0.0.1", 5000))
    assert (plain.recv(9), lite.recv(9)) == (b"plain", b"lite")


def check_the_limit_on_processes():
    resource.setrlimit(resource.RLIMIT_NPROC, (1, 1))
    with fails("EAGAIN"):
        fork(int)


def try_edge_values():
    # Calls that wait, signal, exit or make processes would not come back.
    skipped = {
        7,
        15,
        23,
        34,
        35,
        56,
        57,
        58,
        60,
        62,
        128,
        129,
        130,
        200,
        202,
        230,
        231,
        234,
        270,
        271,
    }
    # These may well wreck their caller, but a panic would end the whole request.
    wrecking = {9, 10, 11, 12, 13, 25, 28, 37, 38, 157, 158, 317}
    chosen = random.Random(1)
    scratch = mmap.mmap(-1, 8192)
    start = ctypes.addressof(ctypes.c_char.from_buffer(scratch))
    edges = [0, 1, 2, 3, 8, 4096, -1, -100, -4096, (1 << 31) - 1, 1 << 31, (1 << 63) - 1, -1 << 63]
    values = [*edges, 1 << 39, 1 << 40, start, start, start, start + 8190, 50, 51, 52, 53]

    def try_calls(numbers):
        for number in numbers:
            os.closerange(3, 1024)
            os.dup2(os.memfd_create(""), 50)
            os.dup2(socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK).detach(), 51)
            os.dup2(os.eventfd(0, os.EFD_NONBLOCK), 52)
            master, _ = os.openpty()
            os.set_blocking(os.dup2(master, 53), False)
            for _ in range(60):
                struct.pack_into("16q", scratch, 0, *chosen.choices(edges, k=16))
                syscall(number, *chosen.choices(values, k=6))

    for number in wrecking:
        wait(fork(lambda number=number: try_calls([number])))
    assert wait(fork(lambda: try_calls(sorted({*range(335), 424, 434} - skipped - wrecking)))) == 0


def fresh():
    return os.urandom(16), time.time(), time.monotonic()


def unimplemented():
    print("before")
    return [syscall(101) for _ in range(2)]


def crash():
    print("last words")
    ctypes.string_at(8, 1)


def leave():
    os._exit(7)


def deadlock():
    threading.Event().wait()


def chatter():
    print("x" * (3 << 20))
    return "done"
