"""The functions of the paper's Figure 7 on Gramine. `wallet sebs` fails unless each matches."""

import json

import pytest
from testkit.apps import wallet
from testkit.functions.gramine import installed
from wallet._lab.bench import host, tables
from wallet._lab.bench.results import Results

FIGURE_7 = ["110", "210", "311", "501", "502", "503", "504", "411"]


@pytest.fixture(scope="module")
def running(request):
    """No node boots for tests that are skipped."""
    installed()
    return request.getfixturevalue("node")


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("client", ["host", "guest"])
@pytest.mark.parametrize("name", FIGURE_7)
def test_it_matches_its_native_run(running, name, client):
    options = ["--libos", "gramine", "--json", "--name", running.name]
    run = json.loads(wallet("sebs", name, *options, *["--in-guest"] * (client == "guest")).stdout)
    assert (run["libos"], run["client"], run["receipt"]) == ("gramine", client, "verified")
    assert "native" in run["check"]


@pytest.mark.timeout(3600)
def test_the_benchmark_compares_all_three(running):
    [(name, samples)] = host.run(running, ["gramine"], quick=True)
    assert isinstance(samples, dict), samples
    assert [[*each["seconds"]] for each in samples.values()] == [
        ["wallet", "gramine", "direct"]
    ] * 2
    (results := Results()).add(name, samples, quick=True)
    assert "| Wallet | Wallet on Gramine | gramine-direct |" in tables.render(results)
