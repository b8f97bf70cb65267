"""The benchmarks run, and a warm request stays within its count of VMPL switches."""

import pytest
from wallet._lab.bench import host, tables
from wallet._lab.bench.results import Results


@pytest.fixture(scope="module")
def results(node):
    found = Results()
    for name, samples in host.run(node, ["warm", "density"], quick=True):
        assert isinstance(samples, dict), samples
        found.add(name, samples, quick=True)
    return found


def test_a_warm_empty_request_takes_four_vmpl_switches(results):
    counts = results.samples("warm")["counts"]
    # On a busy machine a time slice can end within a request, which adds four more.
    assert min(each["vmpl_switches"] for each in counts["wallet"]) == 4
    assert min(each["vmpl_switches"] for each in counts["idle"]) == 0


def test_a_parked_trustlet_takes_at_most_32_kib(results):
    density = results.density()
    assert 0 <= density["idle_trustlet_kib"] <= 32 < density["hot_trustlet_kib"]


def test_the_samples_make_a_report(results):
    assert set(results.ratios()) == {"warm_empty"}
    assert "as run with `--quick`: warm, density" in tables.render(results)
