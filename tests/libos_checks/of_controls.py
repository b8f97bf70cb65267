"""What a program that hosts others needs: personas, seccomp, GS and exact signal frames."""

import ctypes
import errno
import os
import signal
import struct
import subprocess
import sys
import threading

from machine_code import address_of, catch, function, peek, poke
from support import fork, libc, syscall, wait

GETPGRP, PERSONALITY, PRCTL, ARCH_PRCTL, SECCOMP = 111, 135, 157, 158, 317
GET_SECCOMP, SET_SECCOMP, SET_NO_NEW_PRIVS, GET_NO_NEW_PRIVS = 21, 22, 38, 39
KILL_PROCESS, KILL_THREAD, TRAP, ERRNO = 0x8000_0000, 0, 0x3_0000, 0x5_0000
TRACE, ALLOW = 0x7FF0_0000, 0x7FFF_0000
LOAD, JUMP_IF_EQUAL, RETURN, RETURN_A = 0x20, 0x15, 0x06, 0x16
# Offsets in a ucontext_t.
RAX, RIP, VECTORS = 144, 168, 224


def install(*program, flags=None):
    """Adds a filter. An instruction is a code and a constant, and perhaps two jumps."""
    words = bytearray().join(struct.pack("HBBI", c, *(j or (0, 0)), k) for c, k, *j in program)
    described = struct.pack("HP", len(program), address_of(words))
    if flags is None:
        return syscall(PRCTL, SET_SECCOMP, 2, described)
    return syscall(SECCOMP, 1, flags, described)


def on_getpgrp(*program, flags=None):
    assert syscall(PRCTL, SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
    others = (LOAD, 0), (JUMP_IF_EQUAL, GETPGRP, 1, 0), (RETURN, ALLOW)
    return install(*others, *program, flags=flags)


def in_a_new_program(expression):
    code = f"import ctypes; c = ctypes.CDLL(None, use_errno=True); print({expression})"
    return subprocess.check_output([sys.executable, "-Sc", code], text=True).strip()


def check_a_persona_is_inherited():
    before, no_randomize = syscall(PERSONALITY, 0xFFFF_FFFF), 0x4_0000
    assert syscall(PERSONALITY, 0) == before
    assert syscall(PERSONALITY, no_randomize) == 0
    assert in_a_new_program("c.personality(-1)") == str(no_randomize)


def check_gs_belongs_to_its_thread():
    word, seen = ctypes.c_long(77), ctypes.c_long()
    read_gs = function("65488b042500000000 c3")  # mov rax, gs:0
    assert syscall(ARCH_PRCTL, 0x1001, ctypes.addressof(word)) == 0
    (other := threading.Thread(target=syscall, args=(ARCH_PRCTL, 0x1001, 4096))).start()
    other.join()
    assert syscall(ARCH_PRCTL, 0x1004, ctypes.byref(seen)) == 0
    assert (seen.value, read_gs(0, 0, 0)) == (ctypes.addressof(word), 77)


def check_filters_stack_and_outlast_fork_and_exec():
    assert syscall(PRCTL, SET_NO_NEW_PRIVS, 0, 0, 0, 0) == "EINVAL"
    for verdict, error in [
        (TRACE, "ENOSYS"),
        (ERRNO | errno.EDOM, "EDOM"),
        (ERRNO | errno.EXDEV, "EXDEV"),
        (ALLOW, "EXDEV"),
    ]:
        assert on_getpgrp((RETURN, verdict)) == 0
        assert syscall(GETPGRP) == error
    asked = f"c.syscall({GETPGRP}), ctypes.get_errno(), c.prctl({GET_SECCOMP})"
    kept = f"c.prctl({GET_NO_NEW_PRIVS}, *[ctypes.c_long(0)] * 4)"
    assert in_a_new_program(f"{asked}, {kept}") == f"-1 {errno.EXDEV} 2 1"


def check_a_filter_computes_on_the_arguments():
    first, second = (LOAD, 16), (LOAD, 24)
    store, load_x, to_x, add_x, divide_x = 0x02, 0x61, 0x07, 0x0C, 0x3C
    times, less, left, right, mask, join, flip, negate = (
        0x24,
        0x14,
        0x64,
        0x74,
        0x54,
        0x44,
        0xA4,
        0x84,
    )
    program = [first, (times, 5), (store, 3), second, (to_x, 0), first, (divide_x, 0), (load_x, 3)]
    program += [(add_x, 0), (negate, 0), (less, 9), (left, 3), (right, 2), (flip, 0x55)]
    program += [(0x45, 2, 0, 1), (less, 1), (0x25, 1 << 31, 1, 0), (0x05, 1), (less, 2)]
    assert on_getpgrp(*program, (mask, 0x7F), (join, ERRNO | 0x80), (RETURN_A, 0)) == 0
    for a, b in [(7, 2), (1000, 33), (0xFFFF_FFF0, 1), (6, 7)]:
        value = (-(a * 5 + a // b) - 9 << 3) % 2**32 >> 2 ^ 0x55
        value -= bool(value & 2)
        assert libc.syscall(GETPGRP, ctypes.c_long(a), b) == -1
        assert ctypes.get_errno() == value & 0x7F | 0x80
    assert wait(fork(lambda: syscall(GETPGRP, 1, 0))) == -signal.SIGSYS


def check_a_bad_filter_is_refused():
    assert on_getpgrp((RETURN, ALLOW)) == 0
    for program in [
        [(LOAD, 2)],
        [(LOAD, 64)],
        [(0x28, 0)],  # half a word
        [(0x34, 0)],  # division by zero
        [(0x94, 3)],  # remainder
        [(0x64, 32)],  # shift
        [(0x02, 16)],  # store
        [(0x05, 1)],  # jump
        [(JUMP_IF_EQUAL, 0, 0, 1)],
        [(JUMP_IF_EQUAL, 0, 0, 1), (0x02, 1), (0x60, 1)],  # a load that may miss its store
        [(LOAD, 0)] * 4096,
    ]:
        assert install(*program, (RETURN, ALLOW)) == "EINVAL", program[:3]
    assert install((RETURN, ALLOW), (LOAD, 0)) == "EINVAL"
    assert install((RETURN, ALLOW), flags=1 << 20) == "EINVAL"


def check_a_trap_tells_the_handler_of_the_call():
    seen = []

    def answer(info, context):
        seen.extend([*peek("iii4xQiI", info), *peek("Q", context + RAX), *peek("Q", context + RIP)])
        poke("Q", context + RAX, 4242)

    catch(signal.SIGSYS, answer)
    call = function("b86f000000 0f05 c3")  # mov eax, GETPGRP; syscall
    after = ctypes.cast(call, ctypes.c_void_p).value + 7
    from_there = (LOAD, 8), (JUMP_IF_EQUAL, after % 2**32, 1, 0), (RETURN, ALLOW)
    assert on_getpgrp(*from_there, (RETURN, TRAP | 9)) == 0
    assert (call(0, 0, 0), syscall(GETPGRP)) == (4242, os.getpgrp())
    assert seen == [signal.SIGSYS, 9, 1, after, GETPGRP, 0xC000_003E, GETPGRP, after]
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGSYS])
    assert wait(fork(lambda: call(0, 0, 0))) == -signal.SIGSYS


def check_a_filter_kills_a_thread_or_a_process():
    def in_a_thread(verdict):
        thread = ctypes.c_long()
        on_getpgrp((RETURN, verdict))
        libc.pthread_create(ctypes.byref(thread), None, libc.getpgrp, None)
        libc.pthread_join(thread, None)

    assert wait(fork(lambda: in_a_thread(KILL_THREAD))) == 0
    assert wait(fork(lambda: in_a_thread(KILL_PROCESS))) == -signal.SIGSYS


def check_a_filter_reaches_other_threads_only_on_request():
    turn, seen = threading.Barrier(2), []

    def ask_twice():
        for _ in range(2):
            turn.wait()
            seen.append(syscall(GETPGRP))
            turn.wait()

    group = os.getpgrp()
    threading.Thread(target=ask_twice).start()
    for synchronise in (0, 1):
        assert on_getpgrp((RETURN, ERRNO | errno.EDOM), flags=synchronise) == 0
        turn.wait()
        turn.wait()
    assert seen == [group, "EDOM"]


def keep_ymm_through_a_signal(action):
    """What a register of 32 ones holds after a handler that calls `action` with its saved area."""
    catch(signal.SIGUSR1, lambda _, context: action(*peek("Q", context + VECTORS)))
    # vmovdqu ymm9, [rdx]; mov eax, SYS_tkill; syscall; vmovdqu [rdx], ymm9
    signal_self = function("c57e6f0a b8c8000000 0f05 c57e7f0a c3")
    register = bytearray(b"\1" * 32)
    assert signal_self(syscall(186), signal.SIGUSR1, address_of(register)) == 0
    return register


def check_a_signal_frame_says_that_it_has_the_avx_registers():
    seen = []

    def inspect(area):
        magic, whole, components, size = peek("IIQI", area + 464)
        seen.extend([magic, whole - size, components & 7, *peek("I", area + size), size])
        poke("B", area + 576 + 9 * 16, 2)

    assert keep_ymm_through_a_signal(inspect) == b"\1" * 16 + b"\2" + b"\1" * 15
    # push rbx; mov eax, 13; xor ecx, ecx; cpuid; mov eax, ebx; pop rbx
    most = function("53 b80d000000 31c9 0fa2 89d8 5b c3")(0, 0, 0)
    assert seen[:4] == [0x4650_5853, 4, 7, 0x4650_5845]
    assert 832 <= seen[4] <= most


def check_a_frame_without_the_magic_word_restores_only_sse():
    assert keep_ymm_through_a_signal(lambda area: poke("I", area + 464, 0)) == b"\1" * 16 + bytes(
        16
    )
