"""Threads, signals, timers and processes."""

import ctypes
import errno
import mmap
import multiprocessing
import os
import select
import signal
import struct
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import fails, fork, libc, syscall, wait


def check_a_spinning_thread_is_preempted():
    done = []

    def spin():
        while not done:
            pass

    thread = threading.Thread(target=spin)
    thread.start()
    time.sleep(0.05)
    done.append(True)
    thread.join(60)
    assert not thread.is_alive()


def check_each_thread_keeps_its_floating_point_state():
    libm = ctypes.CDLL("libm.so.6")
    barrier = threading.Barrier(4)

    def round_as(mode):
        libm.fesetround(mode)
        barrier.wait()
        time.sleep(0.01)
        return libm.fegetround()

    modes = [0, 0x400, 0x800, 0xC00]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(round_as, modes)) == modes


def check_waits_time_out():
    start = time.monotonic()
    assert not threading.Event().wait(0.05)
    assert signal.sigtimedwait([signal.SIGUSR1], 0.05) is None
    assert time.monotonic() - start >= 0.1


def check_a_timer_interrupts_a_read_and_a_loop():
    def ring(*_):
        raise TimeoutError

    def spin():
        total = 0.0
        while True:
            total += 1.5

    signal.signal(signal.SIGALRM, ring)
    reader, _writer = os.pipe()
    interrupted = 0
    for action in (lambda: os.read(reader, 1), spin):
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            action()
        except TimeoutError:
            interrupted += 1
    assert interrupted == 2


def check_only_a_timerfd_keeps_its_interval_when_it_is_stopped():
    signal.setitimer(signal.ITIMER_REAL, 0, 5)
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)
    timer, setting = libc.timerfd_create(time.CLOCK_MONOTONIC, 0), (ctypes.c_long * 4)(5, 0, 0, 0)
    assert libc.timerfd_settime(timer, 0, setting, None) == 0
    assert libc.timerfd_gettime(timer, setting) == 0
    assert list(setting) == [5, 0, 0, 0]
    assert select.select([timer], [], [], 0)[0] == []
    os.close(timer)


def check_a_blocked_signal_waits():
    seen = []
    signal.signal(signal.SIGUSR1, lambda *_: seen.append(1))
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    os.kill(os.getpid(), signal.SIGUSR1)
    assert (seen, signal.sigpending()) == ([], {signal.SIGUSR1})
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGUSR1])
    assert seen == [1]


def check_stopping_and_killing_a_child():
    child = fork(signal.pause)
    os.kill(child, signal.SIGSTOP)
    assert os.WIFSTOPPED(os.waitpid(child, os.WUNTRACED)[1])
    os.kill(child, signal.SIGKILL)
    assert wait(child) == -signal.SIGKILL
    with fails("ECHILD"):
        os.wait()


def check_subprocesses_and_scripts():
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script")
        script.write_text(
            f"#!{sys.executable} -S\nimport os, sys\n"
            "print(sys.argv[1], os.environ['X'], len(sys.stdin.read()))\nsys.exit(3)"
        )
        with fails("EACCES"):
            subprocess.run([script])
        script.chmod(0o755)
        done = subprocess.run(
            [script, "a b"], input=b"x" * 100_000, env={"X": "y"}, capture_output=True
        )
        assert (done.returncode, done.stdout) == (3, b"a b y 100000\n")
        script.write_bytes(Path(sys.executable).read_bytes()[:100])
        with fails("ENOEXEC"):
            subprocess.run([script])


def check_a_pool_of_processes():
    with multiprocessing.Pool(2) as pool:
        assert pool.map(abs, range(-20, 0)) == list(range(20, 0, -1))


def check_many_children_in_turn():
    assert [wait(fork(lambda code=code: os._exit(code))) for code in range(70)] == list(range(70))


def check_a_pidfd_signals_and_awaits_its_process():
    pidfd = os.pidfd_open(fork(signal.pause))
    assert select.select([pidfd], [], [], 0)[0] == []
    signal.pidfd_send_signal(pidfd, signal.SIGKILL)
    assert select.select([pidfd], [], [], 60)[0] == [pidfd]
    assert os.waitid(os.P_PIDFD, pidfd, os.WEXITED).si_status == signal.SIGKILL
    with fails("ESRCH"):
        signal.pidfd_send_signal(pidfd, 0)


def check_a_signalfd_takes_blocked_signals():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    fd = syscall(289, -1, struct.pack("Q", 1 << signal.SIGCHLD - 1), 8, os.O_NONBLOCK)
    with fails("EAGAIN"):
        os.read(fd, 128)
    child = fork(lambda: os._exit(5))
    assert select.select([fd], [], [], 60)[0] == [fd]
    number, _, code, sender, *_, status = struct.unpack_from("11i", os.read(fd, 999))
    assert (number, code, sender, status) == (signal.SIGCHLD, os.CLD_EXITED, child, 5)
    assert signal.sigpending() == set()


def check_a_robust_mutex_outlives_its_owner():
    page, attributes = mmap.mmap(-1, 4096), ctypes.create_string_buffer(8)
    mutex = ctypes.byref(ctypes.c_char.from_buffer(page))
    libc.pthread_mutexattr_setpshared(attributes, 1)
    libc.pthread_mutexattr_setrobust(attributes, 1)
    assert libc.pthread_mutex_init(mutex, attributes) == 0
    reader, writer = os.pipe()
    fork(lambda: (libc.pthread_mutex_lock(mutex), os.write(writer, b"x"), time.sleep(0.1)))
    os.read(reader, 1)
    assert libc.pthread_mutex_lock(mutex) == errno.EOWNERDEAD


def check_an_ignored_signal_does_not_cut_a_sleep_short():
    with ThreadPoolExecutor(1) as pool:
        sleep = pool.submit(libc.usleep, 500_000)
        time.sleep(0.1)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        os.kill(os.getpid(), signal.SIGCHLD)
        assert sleep.result() == 0
