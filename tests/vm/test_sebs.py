"""SeBS's unmodified functions in trustlets, from the host and from inside the guest."""

import json

import pytest
from testkit.apps import wallet, write
from testkit.machines.in_guest import PROGRAMS
from wallet._artifacts import prebuilt
from wallet._lab.sebs import checks, inputs
from wallet._lab.sebs import suite as sebs
from wallet._lab.sebs.native import Native, Outcome
from wallet._provider import builder

GRAPHS = ["501.graph-pagerank", "502.graph-mst", "503.graph-bfs"]


def runs(node, *arguments):
    done = wallet("sebs", *arguments, "--json", "--name", node.name)
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_dynamic_html_shows_its_result_and_what_was_proved(node):
    printed = wallet("sebs", "110.dynamic-html", "--name", node.name).stdout
    built = builder.build(sebs.benchmark("110.dynamic-html").folder)
    function = built.functions["110.dynamic-html"]
    assert "Welcome testname!" in printed
    assert printed.count("<li>") == 10
    for measurement in (function.measurement, function.zygote.measurement, *built.monitors):
        assert measurement.hex() in printed
    assert "receipt   verified" in printed
    assert "platform  emulated" in printed


@pytest.mark.parametrize("start", ["cold", "lukewarm", "warm"])
def test_each_run_has_the_start_that_was_asked_for(node, start):
    found = runs(node, "110", "--start", start, "--repeat", 2)
    assert [run["start"] for run in found] == [start] * 2


def test_runs_are_timed_inside_the_guest_too(node):
    first, second = runs(
        node, "130", "--size=large", "--in-guest", "--start=lukewarm", "--repeat=2"
    )
    for run in (first, second):
        assert (run["client"], run["start"], run["receipt"]) == ("guest", "lukewarm", "verified")
        assert run["result"]["result"][-1]["total_cost"] == 1000
        assert run["seconds"] > 0
        assert 0 < run["loaded_chunks"] < run["zygote_chunks"] / 2


def test_the_graph_functions_give_their_native_results_from_the_guest(
    node, tmp_path, tmp_path_factory
):
    benchmarks = [sebs.benchmark(name) for name in GRAPHS]
    app, *others = (builder.build(benchmark.folder) for benchmark in benchmarks)
    for other in others:
        app.functions.update(other.functions)
    prebuilt.save(app, tmp_path / "app")
    natives = [Native(benchmark, tmp_path_factory.mktemp("native")) for benchmark in benchmarks]
    case = inputs.prepare(benchmarks[0], "small", None, natives[0])
    script = ["python3", "script.py", json.dumps(case.event)]
    write(tmp_path, {"script.py": (PROGRAMS / "each_function.py").read_bytes()})
    done = wallet("exec", "--name", node.name, "--copy", tmp_path, "--", *script)
    for name, native, line in zip(GRAPHS, natives, done.stdout.splitlines(), strict=True):
        assert checks.check(name, Outcome(json.loads(line)), native.run(case, 0), native)
