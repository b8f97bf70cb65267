"""`wallet bench`'s arithmetic and files, on made-up samples."""

import json

import pytest
from click.testing import CliRunner
from wallet._cli import main
from wallet._lab.bench.results import Results
from wallet._lab.bench.summary import summary

MIB = str(1 << 20)
COUNTS = dict.fromkeys(("vmpl_switches", "exits", "faults", "pages_copied", "bytes_hashed"), 1)
COUNTS["rmpadjusts"] = 0
START = {
    "cvm": [{"firmware": 3, "kernel": seconds, "attestation": 1} for seconds in (7, 8, 90)],
    "cold": [{"runtime": 1.5, "request": 0.5}],
    "preallocated": [{"runtime": 1}],
    "lukewarm": [{"function": 0.02, "request": 0.01}],
}
CHAIN = {
    "wallet": {MIB: {"2": [5.2], "4": [5.4], "8": [5.8]}},
    "tls": {MIB: {"2": [4], "4": [10], "8": [22]}},
    "counts": COUNTS,
}


def bench(*arguments):
    return CliRunner().invoke(main, ["bench", "--no-run", *map(str, arguments)])


def saved(file, **experiments):
    results = Results(file)
    for name, samples in experiments.items():
        results.add(name, samples, quick=False)
    results.save(file)
    return file


def test_ratios_take_medians_slopes_and_the_better_baseline():
    results = Results()
    rates = {
        "aes-256-gcm": {"monitor": [3], "openssl": [4]},
        "sha384": {"monitor": [2], "openssl": [1]},
    }
    sebs = {"a": ([1, 3, 2], [2, 6, 9], {"runtime": 2}), "b": ([8], [1], {"runtime": 8})}
    for name, samples in {
        "start": START,
        "chain": CHAIN,
        "warm": {"seconds": {"wallet": [1, 2, 9], "fork": [8] * 3, "fork_all_cpus": [6] * 3}},
        "sebs": {
            name: {"seconds": {"wallet": w, "process": p}, "process_start": 4, "cold": [cold]}
            for name, (w, p, cold) in sebs.items()
        },
        "parallel": {"one": [7, 7, 16], "two": [14, 20, 23]},
        "crypto": {"rates": rates},
    }.items():
        results.add(name, samples, quick=False)
    expected = {"cold": 6, "lukewarm": 400, "warm_empty": 3, "warm_sebs": 0.5, "chain": 30}
    expected |= {"cold_sebs": 4, "parallel": 1.9, "crypto": 0.75}
    assert results.ratios() == pytest.approx(expected)
    assert "| **4** | 2 to 8 | ≥ 4 | yes |" in summary(results)
    assert "| **3** | 1.83 to 4.5 | ≥ 3.5 | **no** |" in summary(results)


def test_a_later_run_replaces_only_its_own_experiments(tmp_path):
    file = saved(tmp_path / "results.json", start=START, parallel={"one": [1], "two": [1]})
    saved(file, parallel={"one": [1], "two": [2]})
    ratios = json.loads(bench("--results", file, "--json").stdout)["ratios"]
    assert ratios == pytest.approx({"cold": 6, "lukewarm": 400, "parallel": 2})


def test_a_page_keeps_its_other_sections_and_shows_a_missed_goal(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# Title\n\n## Method\n\nMine.\n")
    file = saved(tmp_path / "results.json", start=START, parallel={"one": [2], "two": [3]})
    assert bench("--results", file, "--page", page).exit_code == 0
    once = page.read_text()
    assert once.startswith("# Title\n\n## Results\n") and once.endswith("\n\n## Method\n\nMine.\n")
    assert "| **1.5** |  | ≥ 1.8 | **no** |" in once
    assert "Starting Python" in (tmp_path / "page/start.svg").read_text()
    assert bench("--results", file, "--page", page).exit_code == 0
    assert page.read_text() == once


@pytest.mark.parametrize(
    "text", ["", "[]", '{"version": 2}', '{"version": 1, "experiments": {"warm": {"samples": 1}}}']
)
def test_another_file_is_refused_and_left_alone(tmp_path, text):
    (file := tmp_path / "results.json").write_text(text)
    done = bench("--results", file)
    assert (done.exit_code, file.read_text()) == (1, text)
    assert "is not a result of `wallet bench`" in done.stderr


def test_the_hosts_ratios_pair_their_rounds_and_count_a_call_that_is_held_up():
    results = Results()
    seconds = {"wallet": [10, 20, 10], "no_receipt": [8, 16, 9], "uvicorn": [5, 10, 20]}
    results.add("served", {"seconds": seconds}, quick=False)
    results.add("loaded", {"rates": {"200": [90, 45], "8": [100, 50]}}, quick=False)
    results.add("fair", {"seconds": {"alone": [1, 1, 1], "beside": [1, 1, 10]}}, quick=False)
    assert results.ratios() == pytest.approx({"served": 0.5, "loaded": 0.9, "fair": 0.25})
    assert results.document()["from_host"] == {"seconds": 10, "receipt_adds": 0.25}


def test_a_further_app_is_not_judged_by_the_first():
    results = Results()
    results.add("apps", {"seconds": [9, 1, 2], "memory": [0, 1 << 20, 3 << 20]}, quick=False)
    assert results.document()["apps"] == {"first_call_seconds": 1.5, "app_mib": 2}
