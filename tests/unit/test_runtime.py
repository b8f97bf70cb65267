"""Data objects, kept state, the warm-up and sealed state in both runtimes, on the host harness."""

import errno
import re
import socket
import zlib
from pathlib import Path

import pytest
from cbor2 import CBORTag
from testkit.apps import write
from testkit.functions.gramine import on_both, only_on
from testkit.functions.host_harness import Inputs, serve
from wallet._provider.builder import build

pytestmark = on_both

APP = Path(__file__).parents[1] / "runtime_app"
SIZES = [0, 1, 400, 4095, 4096, 4097, 8192, 300_005]
KEEP = ["--keep-state"]
both = pytest.mark.parametrize("runtime", ["python", "node"])


@pytest.fixture(scope="module")
def functions(libos):
    return build(APP).functions


def built(folder, files):
    [function] = build(write(folder, files)).functions.values()
    return function


def pattern(length):
    return bytes(index % 251 for index in range(length))


def data_object(length):
    return CBORTag(64, pattern(length))


@both
def test_an_object_of_any_size_is_made_and_passed_on(functions, runtime):
    objects = list(map(data_object, SIZES))
    events = [["make", size] for size in SIZES] + [Inputs(["relay", each]) for each in objects]
    events += [Inputs(["hand_on", each]) for each in objects]
    events += [Inputs(["hand_on", pattern(size)]) for size in SIZES]
    for options in ([], KEEP):
        assert serve(functions[runtime], *events, options=options)[0] == objects * 4


@both
def test_plain_values_stay_plain_at_any_size(functions, runtime):
    values = [value for size in SIZES for value in (pattern(size), ["x" * size])]
    events = [Inputs(["relay", value]) for value in values]
    assert serve(functions[runtime], *events, options=KEEP)[0] == values
    assert serve(functions[f"{runtime}-relay"], *values)[0] == values


@both
def test_a_stage_gets_all_inputs_of_a_fan_out(functions, runtime):
    sizes = [*SIZES, *SIZES[1:]]
    inputs = [data_object(size) if n % 2 else pattern(size) for n, size in enumerate(sizes)]
    expected = [[size, zlib.adler32(pattern(size))] for size in sizes]
    assert serve(functions[runtime], Inputs(["describe", *inputs]))[0] == [expected]


@both
def test_a_view_within_a_result_is_bytes(functions, runtime):
    results, _ = serve(functions[runtime], Inputs(["parts", data_object(4)]))
    assert results == [{"whole": b"\0\1\2\3", "part": b"\1\2"}]


@both
def test_a_lone_object_is_passed_on_at_any_size(functions, runtime):
    objects = list(map(data_object, SIZES))
    assert serve(functions[f"{runtime}-relay"], *objects)[0] == objects


LONE = """
import ctypes, os
from wallet import objects

def handler(view):
    match view[0]:
        case 0: return view[:]
        case 1: objects.output(objects.input()[0])
        case 2: return view[1:]
        case 3: return objects.get(objects.create(2))
        case 4:
            out, into = os.pipe()
            os.write(into, view)
            return os.read(out, 1 << 16)
        case 5:
            libc, (out, into) = ctypes.CDLL(None, use_errno=True), os.pipe()
            buffer = (ctypes.c_size_t * 10)()  # a Py_buffer starts with the address
            ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(view), buffer, 0)
            start = ctypes.c_void_p(buffer[0])
            os.write(into, b"x")
            calls = (libc.read, out, 1), (libc.write, into, len(view) + 1)
            return [(call(fd, start, count), ctypes.get_errno()) for call, fd, count in calls]
"""


def test_a_lone_object_that_is_read_in_place_behaves_as_any_other(tmp_path, libos):
    function = built(tmp_path, {"function.py": LONE})
    events = [CBORTag(64, bytes([case]) + pattern(9000)) for case in range(6)]
    results = serve(function, *events)[0]
    assert results[:5] == [
        *events[:2],
        pattern(9000),
        CBORTag(64, bytes(2)),
        events[4].value,
    ]
    # On Gramine its pages are moved into the process, as those of any other object are.
    assert libos == "gramine" or results[5] == [[-1, errno.EFAULT]] * 2


def test_kept_state_can_hold_on_to_a_lone_object(tmp_path):
    source = "seen = []\ndef handler(view):\n    seen.append(view)\n    return bytes(seen[0])"
    settings = 'version = 1\n[functions.f]\npath = "function.py"\nkeep_state = true'
    function = built(tmp_path, {"function.py": source, "wallet.toml": settings})
    events = data_object(9000), CBORTag(64, bytes(9000))
    assert serve(function, *events, options=KEEP)[0] == [pattern(9000)] * 2


def test_an_input_is_read_only_in_python(functions):
    assert "read-only" in serve(functions["python"], Inputs(["write_to", data_object(9)]))[1]


@both
def test_the_writer_cannot_change_what_it_has_handed_over(functions, runtime):
    events = [["scribble", size] for size in SIZES[1:]]
    assert serve(functions[runtime], *events, options=KEEP)[0] == list(map(data_object, SIZES[1:]))


@both
def test_misuse_gets_a_clear_error(functions, runtime):
    results, log = serve(functions[runtime], ["misuse"], ["imported"])
    expected = [
        "this request has no object",
        "0 to 67108864 bytes (`max_object` in wallet.toml), not -1",
        "not 67108865",
        "integer",
        "there is no input 1: this request has 1",
        "not bytes or a data object",
        "was handed over by output()",
        "one output already",
        "returned a result after output()",
    ]
    for message, line in zip(expected, log.splitlines()[1:-1], strict=True):
        assert message in line
    assert "only during a request" in results[0][0]


@both
def test_kept_state_outlives_a_failure_but_logs_and_objects_start_afresh(functions, runtime):
    events = [["remember", value] for value in ("a", "fail", "b")] + [["reuse_object"]] * 2
    (_, last, _, stale), log = serve(functions[runtime], *events, options=KEEP)
    assert last[0] == ["a", "fail", "b"]
    assert re.fullmatch(r"imported\na\nfail\nfailed: .*as asked.*\nb\n", log, re.DOTALL)
    assert log.count("imported") == 1
    assert "this request has no object" in stale


def test_a_kept_socket_is_reset_and_a_new_one_works(functions):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        events = [["reuse_socket", port]] * 2
        results, log = serve(functions["python"], *events, options=[*KEEP, "--port", str(port)])
    assert results == [None, None]
    assert "Connection reset" in log


@both
def test_the_warm_up_leaves_its_state_but_no_log_and_no_seed(functions, runtime):
    (first, second), log = serve(functions[f"{runtime}-warm"], *[["remember", "a"]] * 2)
    assert first[0] == second[0] == ["warm", "a"]
    assert first[1] != second[1]
    assert log == "imported\na\n" * 2


@both
def test_a_failed_warm_up_is_told_to_every_caller(functions, runtime):
    results, log = serve(functions[f"{runtime}-cold"], *[["remember", "a"]] * 2)
    assert results == []
    assert len(re.findall(r"`warmup` request of wallet.toml failed:.*?as asked", log, re.S)) == 2


def test_sealed_state_has_one_format_in_both_runtimes(functions):
    cases = [(pattern(size), bind) for size in (0, 70_000) for bind in ("code", "name")]
    for sealer, opener in [("python-state", "node"), ("node", "python-state")]:
        sealed, _ = serve(functions[sealer], *[["seal", *case] for case in cases * 2])
        assert len(set(sealed)) == 2 * len(cases)
        assert not any(pattern(16) in each for each in sealed)
        events = [["unseal", each, bind] for each, (_, bind) in zip(sealed, cases, strict=False)]
        assert serve(functions[opener], *events)[0] == [data for data, _ in cases]


@pytest.mark.parametrize("name", ["python-state", "node"])
def test_state_that_was_tampered_with_is_refused(functions, name):
    (sealed, (_, too_early)), _ = serve(functions[name], ["seal", b"secret", "code"], ["imported"])
    assert "only during a request" in too_early

    def flipped(index):
        return sealed[:index] + bytes([sealed[index] ^ 1]) + sealed[index + 1 :]

    cases = [(flipped(index), "code", "was changed") for index in (9, 20, 60, len(sealed) - 1)]
    cases += [(sealed[:end], "code", "was changed") for end in (9, 30, 49, -1)]
    cases += [
        (sealed + b"\0", "code", "was changed"),
        (sealed[:8] + b"n" + sealed[9:], "name", "was changed"),
        (flipped(7), "code", "a format that"),
        (sealed[:7] + b"\1" + sealed[8:], "code", "was changed"),
        (b"", "code", "a format that"),
        (sealed, "name", "not sealed with bind='name'"),
        (sealed, "app", 'bind is "code" or "name"'),
        ("text", "code", "state is bytes"),
    ]
    results, log = serve(functions[name], *[["unseal", data, bind] for data, bind, _ in cases])
    assert results == []
    for (*_, message), failure in zip(cases, log.split("failed: ")[1:], strict=True):
        assert message in failure


def test_sealed_state_names_the_package_that_it_needs(functions):
    _, log = serve(functions["python"], ["seal", b"", "code"])
    assert "needs `cryptography` in requirements.txt" in log


@only_on("wallet")
def test_multiprocessing_works_with_each_start_method(tmp_path):
    source = """
        import multiprocessing, wallet
        from . import util
        def work(number): return [util.double(number), wallet.__all__]
        def handler(method):
            with multiprocessing.get_context(method).Pool(1) as pool:
                return pool.apply_async(work, [21]).get(30)
    """
    function = built(tmp_path, {"function.py": source, "util.py": "double = (2).__mul__"})
    each = [42, ["hooks", "objects", "secrets", "state"]]
    assert serve(function, "fork", "spawn", "forkserver") == ([each] * 3, "")


@only_on("wallet")
def test_a_request_finds_room_in_the_heap_of_its_snapshot(functions):
    _, trace = serve(functions["python"], ["allocate", 4 << 20], options=["--trace"])
    request = trace.rpartition("\nread ")[2]
    assert "writev" in request
    assert not re.search("mmap|brk", request)


@only_on("wallet")
def test_an_import_and_a_request_stay_cheap_whatever_the_size_of_an_object(tmp_path):
    (tmp_path / "function.py").write_text("def handler(event): return event")
    [function] = build(tmp_path / "function.py").functions.values()
    objects = [CBORTag(64, bytes(size)) for size in (1 << 16, 1 << 24)]
    results, log = serve(function, {}, *objects, options=["--costs"])
    assert results == [{}, *objects]
    imported, empty, small, large = (
        {name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", line)}
        for line in log.splitlines()
    )
    assert imported["system_calls"] <= 20
    assert imported["pages_written"] <= 250
    assert empty["system_calls"] == 2
    assert empty["pages_written"] <= 120
    assert large["system_calls"] == 2
    # A copy would take an instruction for every few bytes.
    for count in ("instructions", "in_libos"):
        assert large[count] < small[count] + 2000
