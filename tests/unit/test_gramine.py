"""What is particular to running on Gramine, on the host harness.

What must hold on either LibOS is in the modules that are marked `on_both`.
"""

import errno
import re

import pytest
from testkit.functions.gramine import installed, on_both, only_on
from testkit.functions.host_harness import serve
from testkit.functions.snapshots import REQUESTS, built, quick, run, sorted_out

pytestmark = on_both

# `raw(number, a, b, c)` makes a call by a `syscall` instruction of its own.
RAW = """
    import ctypes, mmap, os
    code = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    code.write(bytes.fromhex("4889f8 4889f7 4889d6 4889ca 0f05 c3"))
    address = lambda data: ctypes.addressof(ctypes.c_char.from_buffer(data))
    raw = ctypes.CFUNCTYPE(*[ctypes.c_long] * 5)(address(code))
"""


@only_on("gramine")
def test_gramine_serves_the_calls_and_none_takes_a_signal(tmp_path):
    source = f"""{RAW}
    def handler(count):
        names = bytearray(390)
        for _ in range(count):
            os.uname()
            raw(63, address(names), 0, 0)
        return [os.uname().release, names[130:136].decode(), raw(88, 0, 0, 0)]
    """
    results, trace = serve(built(tmp_path, source), 100, options=["--trace"])
    assert results == [["3.10.0", "3.10.0", -errno.ENOSYS]]
    # Each handler of a signal would end with this call.
    assert len(re.findall("^rt_sigreturn ", trace, re.MULTILINE)) == 0
    # Of the calls that its glibc makes, the LibOS does not even hear.
    heard = len(re.findall("^uname ", trace.rpartition("\nread ")[2], re.MULTILINE))
    assert heard == (100 if installed().glibc else 201)


def test_a_raw_call_sees_the_new_process_id_and_its_draw_is_found(tmp_path):
    source = f"""{RAW}
    raw(318, address(kept := bytearray(9)), 9, 0)
    def handler(event):
        assert raw(39, 0, 0, 0) == os.getpid()
        return {{"id": os.getpid(), "value": bytes(kept)}}
    """
    results, [notice] = run(built(tmp_path, source))
    assert sorted_out(results)[0] == {"id", "value"}
    assert notice.startswith("function.py:7 draws")


def test_the_monotonic_clock_stands_still_and_its_deadlines_hold(tmp_path):
    source = """
        import threading, time
        def handler(event):
            began = time.monotonic()
            time.sleep(0.05)
            threading.Event().wait(0.05)
            return [began, time.monotonic() - began, time.process_time(), time.time()]
    """
    for began, waited, computed, now in quick(built(tmp_path, source)):
        assert max(began, computed) < 600 and 0.1 <= waited < 60 and now > 1.75e9


def test_processor_time_is_counted_alike_by_each_call(tmp_path):
    source = """
        import os, resource, time
        def handler(event):
            began = time.process_time()
            while time.process_time() < began + 0.1:
                pass
            used = resource.getrusage(resource.RUSAGE_SELF).ru_utime
            return [time.process_time(), used, *os.times()[:4]]
    """
    [[clock, *others]], _ = serve(built(tmp_path, source), 0)
    assert others == pytest.approx([clock, clock, 0, 0, 0], abs=0.05)


def test_the_c_library_finds_its_libraries_encodings_and_time_zones(tmp_path):
    source = """
        import ctypes, locale, os, subprocess, sys, time
        def handler(event):
            os.environ["TZ"] = "Asia/Tokyo"
            time.tzset()
            child = ["/usr/bin/python3", "-c", "import zlib; print(zlib.crc32(b''))"]
            return [
                time.localtime(0).tm_hour,
                ctypes.CDLL(None).iconv_open(b"KOI8-R", b"UTF-8") != -1,
                ctypes.CDLL("libstdc++.so.6") is not None,
                subprocess.check_output(child, env={}),
            ]
    """
    assert serve(built(tmp_path, source), 0) == ([[9, True, True, b"0\n"]], "")


@only_on("gramine")
def test_a_functions_settings_reach_gramine(tmp_path):
    source = """
        import os, resource
        def handler(event):
            with open("/scratch/file", "x"):
                return [os.listdir("/scratch"), resource.getrlimit(resource.RLIMIT_STACK)[0]]
    """
    settings = """
        gramine.sys.stack.size = "2M"
        gramine.fs.mounts = [{ type = "tmpfs", path = "/scratch" }]
    """
    assert quick(built(tmp_path, source, settings)) == [[["file"], 2 << 20]] * REQUESTS


@only_on("wallet")
def test_what_gramine_needs_changes_nothing_for_other_zygotes(tmp_path):
    source = """
        import os, socket
        def handler(event):
            with socket.create_server(("127.0.0.54", 1)):
                socket.create_connection(("127.0.0.54", 1))
            device = os.open("/dev/wallet/request", os.O_WRONLY)
            os.write(device, b"+b")
            os.write(device, bytes(5000))
    """
    assert serve(built(tmp_path, source), 0) == ([bytes(5000)], "")


@only_on("gramine")
@pytest.mark.parametrize("runtime", ["python3.11", "python3.12", "python3.13", "python3.14"])
def test_each_python_is_renewed_and_watched(tmp_path, runtime):
    source = """
        import os, random, ssl, threading
        context = ssl.create_default_context()
        def hello():
            tls = context.wrap_bio(ssl.MemoryBIO(), out := ssl.MemoryBIO(), server_hostname="a")
            try: tls.do_handshake()
            except ssl.SSLWantReadError: return out.read()[11:43]
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        kept = os.urandom(9)
        def handler(event): return {"tls": hello(), "random": random.random(), "kept": kept}
    """
    settings = f'runtime = "{runtime}"\nsnapshot_safe = ["function.py:8"]'
    assert sorted_out(quick(built(tmp_path, source, settings))) == ({"tls", "random"}, {"kept"})


@only_on("gramine")
def test_multiprocessing_works_without_its_locks(tmp_path):
    source = """
        import multiprocessing, random
        def work(pipe): pipe.send(random.random())
        def handler(method):
            context = multiprocessing.get_context(method)
            near, far = context.Pipe()
            context.Process(target=work, args=[far]).start()
            return near.poll(60) and near.recv()
    """
    results, log = serve(built(tmp_path, source), "fork", "fork", "spawn")
    assert len(set(filter(None, results))) == 3, log


@only_on("wallet")  # so that the function has Gramine's defaults, and not those of these tests
@pytest.mark.parametrize(
    "source",
    [
        "exports.handler = () => require('child_process').spawnSync('true').error.code;",
        """
        import errno, multiprocessing
        def handler(event):
            try: multiprocessing.get_context("fork").Process().start()
            except OSError as error: return errno.errorcode[error.errno]
        """,
    ],
    ids=["node", "python"],
)
def test_on_gramine_a_child_is_refused_unless_it_is_asked_for(tmp_path, source):
    installed()
    assert serve(built(tmp_path, source, 'libos = "gramine"'), 0)[0] == ["EAGAIN"]
