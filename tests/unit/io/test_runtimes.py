"""Python and Node.js functions on the same data, in their real runtimes on the host harness."""

import hashlib
import re
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from testkit.functions.gramine import on_both
from testkit.functions.host_harness import program, serve
from testkit.functions.storage_calls import RUNTIMES, call, functions, run
from testkit.stand_ins.storage import SEALER, direct_store, file_of, for_the_harness
from wallet._sealed_store import versions
from wallet._sealed_store.objects import Objects, object_name
from wallet._sealed_store.tables import Tables, item_name

pytestmark = on_both

ITEM = ("t", ("user", "ann"), ("n", 1))
both = pytest.mark.parametrize("runtime", RUNTIMES)


@pytest.fixture
def options(tmp_path):
    with for_the_harness(tmp_path) as given:
        yield given


def test_rivals_in_both_runtimes_lose_no_field_and_no_count(place):
    def work(runtime, number):
        steps = [
            (
                call("tables.update", *ITEM, {f"{number}.{n}": n}),
                call("tables.increment", *ITEM, "c"),
            )
            for n in range(8)
        ]
        return run(runtime, options, *(each for step in steps for each in step))[1::2]

    functions(), program()
    with for_the_harness(place) as options, ThreadPoolExecutor(4) as pool:
        counts = [n for each in pool.map(work, RUNTIMES * 2, range(4)) for n in each]
    assert sorted(counts) == [*range(1, 33)]
    fields = {f"{number}.{n}": n for number in range(4) for n in range(8)}
    assert Tables(direct_store(place)).get(*ITEM) == fields | {"user": "ann", "n": 1, "c": 32}


@both
def test_files_have_versions_conditions_and_demands(runtime, options, tmp_path, monkeypatch):
    objects, large = Objects(direct_store(tmp_path)), bytes(200_000)
    # Written where the clock is far ahead.
    monkeypatch.setattr(versions, "time", SimpleNamespace(time_ns=lambda: 10**19))
    first, _ = (objects.write("b", key, large) for key in ("k", "spoilt"))
    other = versions.after(first)
    file_of(tmp_path, "spoilt").write_bytes(file_of(tmp_path, "k").read_bytes())
    *results, second, third, mended = run(
        runtime,
        options,
        call("files.version", "b", "k"),
        call("files.version", "b", "none"),
        call("files.read", "b", "k", version=first, at_least=first),
        call("files.read", "b", "k", version=other),
        call("files.read", "b", "k", at_least=other),
        call("files.read", "b", "none", at_least=first),
        call("files.write", "b", "k", b"", if_version=""),
        call("files.write", "b", "k", b"", if_version=other),
        call("files.write", "b", "k", b"second", if_version=first),
        call("files.write", "b", "k", b"third"),
        call("files.write", "b", "spoilt", b"mended"),
    )
    refusal = "VersionError: the stored object 'b/"
    assert results == [
        first,
        "",
        [large, first],
        f"{refusal}k' is at version {first}, and {other} is demanded",
        f"{refusal}k' is at version {first}, and at least {other} is demanded",
        f"{refusal}none' does not exist, and at least {first} is demanded",
        "ConflictError: the stored object 'b/k' exists already",
        f"ConflictError: the stored object 'b/k' is not at version {other}",
    ]
    assert first < second < third
    assert objects.read("b", "k") == (b"third", third)
    assert objects.read("b", "spoilt") == (b"mended", mended)


@both
def test_items_have_versions_conditions_and_counters(runtime, options, tmp_path):
    tables = Tables(direct_store(tmp_path))
    first = tables.insert(*ITEM, item := {"user": "ann", "n": 1, "big": (1 << 53) - 1, "text": "1"})
    read, _, *counts = run(
        runtime,
        options,
        call("tables.read", *ITEM, at_least=first),
        call("tables.update", *ITEM, {"new": True}, if_version=first),
        call("tables.increment", *ITEM, "big", 2),
        call("tables.increment", *ITEM, "down", -3),
    )
    assert (read, counts) == ([item, first], [(1 << 53) + 1, -3])
    refused = {
        "ConflictError": call("tables.update", *ITEM, {"new": False}, if_version=first),
        "exists already": call("tables.insert", *ITEM, {}, if_version=""),
        "VersionError": call("tables.read", *ITEM, version=first),
        "a version is 32 hex": call("tables.insert", *ITEM, {}, if_version="1"),
        "TypeError: a version is a": call("tables.insert", *ITEM, {}, if_version=1),
        "misspelt": call("tables.insert", *ITEM, {}, misspelt=first),
        "the field text is": call("tables.increment", *ITEM, "text"),
        "a counter changes by": call("tables.increment", *ITEM, "down", 0.5),
        "is a key": call("tables.increment", *ITEM, "n"),
    }
    for cause, result in zip(refused, run(runtime, options, *refused.values()), strict=True):
        assert cause in result
    assert tables.get(*ITEM) == item | {"new": True, "big": (1 << 53) + 1, "down": -3}


@both
def test_all_that_a_function_learns_of_is_cited(runtime, options, tmp_path):
    objects, tables = Objects(direct_store(tmp_path)), Tables(direct_store(tmp_path))
    file, item = objects.write("b", "k", b""), tables.insert(*ITEM, {})
    of_file = SEALER.citation(SEALER.path(object_name("b", "k")), file)
    of_item = SEALER.citation(SEALER.path(item_name(*ITEM)), item)
    of_none = SEALER.citation(SEALER.path(object_name("b", "none")), "")
    of_query = SEALER.citation(f"{SEALER.path(item_name(*ITEM[:2]))}/", "")
    cases = [
        (call("files.read", "b", "k"), [of_file]),
        (call("files.read", "b", "k", version=item), [of_file]),
        (call("files.version", "b", "k"), [of_file]),
        (call("files.read", "b", "none"), [of_none]),
        (call("tables.query", *ITEM[:2]), [of_query, of_item]),
        (call("tables.update", *ITEM, {}, if_version=file), [of_item]),
        (call("tables.increment", *ITEM, "count"), [of_item]),
        (call("files.write", "b", "k", b"", if_version=file), [of_file]),
        (call("files.write", "b", "k", b""), []),
    ]
    _, log = serve(functions()[runtime], [each for each, _ in cases], options=options)
    assert re.findall(r"cited: (\w+)", log) == [c.hex() for _, cited in cases for c in cited]
    # Whoever is given the version can check it, and others see only noise.
    assert of_file[32:] == hashlib.sha256(file.encode()).digest()[16:]
    assert len({each[32:] for each in (of_none, of_query, bytes(48))}) == 3
