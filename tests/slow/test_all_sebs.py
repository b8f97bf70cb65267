"""Each of SeBS's functions in a trustlet. `wallet sebs` fails unless it matches the native run."""

import json

import pytest
from testkit.apps import wallet
from testkit.shared_data import DATA, shared_data
from wallet._lab.sebs import suite

GRAPHS = ["501.graph-pagerank", "502.graph-mst", "503.graph-bfs"]
TORCH = "411.image-recognition"


def runs(node, name, *options):
    done = wallet("sebs", name, "--json", "--name", node.name, *options)
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.timeout(3600)
@pytest.mark.parametrize(
    ("language", "name"),
    [(key, name) for key, names in suite.LANGUAGES.items() for name in names if name != TORCH],
)
def test_with_generated_data(node, language, name):
    (run,) = runs(node, name, "--language", language)
    assert (run["name"], run["receipt"]) == (name, "verified")
    assert "native" in run["check"]


@pytest.mark.parametrize(("name", "suffix"), [("210", ".jpg"), ("504", ".fasta")])
def test_with_real_data(node, name, suffix):
    (run,) = runs(node, name, "--data", shared_data("sebs"))
    assert run["input"].endswith(suffix)
    assert "byte for byte" in run["check"]


@pytest.mark.timeout(3600)
def test_torch_gives_the_native_class_and_loads_only_what_it_touches(node):
    data = DATA / "sebs"
    (run,) = runs(node, TORCH, "--in-guest", *(["--data", data] if data.is_dir() else []))
    assert run["check"] == "equal to the native result"
    if data.is_dir():  # the photograph is of a bridge
        assert run["result"]["result"]["class"] == "pier"
    assert run["zygote_chunks"] << 16 > 700 << 20
    assert 0 < run["loaded_chunks"] < run["zygote_chunks"] / 4


def test_a_function_that_writes_finds_the_same_table_each_time(node):
    first, second = runs(node, "130", "--size", "large", "--repeat", 2)
    assert first["result"] == second["result"]
    assert first["result"]["result"][-1]["total_cost"] == 1000


def test_the_graph_functions_give_their_native_results_from_the_host(node):
    found = runs(node, *GRAPHS, "--size", "small")
    assert [run["name"] for run in found] == GRAPHS
    rank, _, search = (run["result"]["result"] for run in found)
    assert rank == pytest.approx(0.00121224809315)
    assert sorted(search[0]) == list(range(10_000))
