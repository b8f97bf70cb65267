"""The commands of docs/paper.md, and the guest library's example in docs/node.md."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from testkit.apps import WALLET, wallet
from testkit.shared_data import shared_data

CHECKOUT = Path(__file__).parents[2]
PAGE = (CHECKOUT / "docs/paper.md").read_text()


def blocks(text: str) -> list[str]:
    return re.findall(r"(?ms)^```(?:sh|python)\n(.*?)^```", text)


_INSTALL, UP, SEBS, DEPLOY, CALL, DOWN, CHECK, PROVE, BENCH, SIMULATE, COUNT = blocks(PAGE)
# Those that the table of figures names, in the order of the command that runs them.
EXPERIMENTS = sorted(set(re.findall(r"`wallet bench (\w+)`", PAGE)), key=BENCH.index)


def shell(script: str, folder: Path) -> str:
    """What `script` prints on standard output. Each of its commands must succeed."""
    done = subprocess.run(
        ["bash", "-euxo", "pipefail", "-c", script],
        cwd=folder,
        env=os.environ | {"PATH": f"{Path(WALLET).parent}:{os.environ['PATH']}"},
        stdout=subprocess.PIPE,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def measurements(said: str) -> set[str]:
    return set(re.findall(r"\b[0-9a-f]{96}\b", said))


@pytest.fixture(scope="class")
def booted(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """The page's node. It is down again before the benchmark boots its own."""
    folder = tmp_path_factory.mktemp("up")
    try:
        assert "emulated SEV-SNP" in shell(UP, folder)
        yield
    finally:
        shell(DOWN, folder)


@pytest.mark.usefixtures("booted")
class TestOnTheNode:
    def test_sebs_runs_from_the_guest_library(self, tmp_path: Path) -> None:
        said = shell(SEBS, tmp_path)
        assert said.count("lukewarm start") == len(re.findall(r"receipt +verified", said)) == 3

    def test_a_receipt_has_the_measurements_that_the_provider_took(self, tmp_path: Path) -> None:
        measured = measurements(shell(DEPLOY, tmp_path))
        said = shell(CALL, tmp_path)
        assert len(measured) == 3 and measured < measurements(said)
        assert "is the one in event.json" in said and "is the one in result.json" in said
        unrooted = ["verify", "hello.receipt", "--app", "greeter/wallet.app"]
        assert "root check failed" in wallet(*unrooted, status=1, cwd=tmp_path).stderr

    def test_the_example_of_the_guest_library(self, tmp_path: Path) -> None:
        section = (CHECKOUT / "docs/node.md").read_text().partition("## Inside the guest")[2]
        build, program, run = blocks(section)
        (tmp_path / "examples").symlink_to(CHECKOUT / "examples")
        shell(build, tmp_path)
        (tmp_path / re.findall(r"Save this program as `(.*?)`", section)[0]).write_text(program)
        assert f"It prints `{shell(run, tmp_path).strip()}`" in section


def test_the_committed_verdicts_are_for_these_models() -> None:
    assert "lemmas" in shell(CHECK, CHECKOUT)


@pytest.mark.skipif(not shutil.which("tamarin-prover"), reason="tamarin-prover is not on PATH")
def test_the_lemmas_are_proved_again(tmp_path: Path) -> None:
    # In a copy, because proving rewrites the verdicts.
    shutil.copytree(CHECKOUT / "tamarin", tmp_path / "tamarin")
    shutil.copy(CHECKOUT / "Makefile", tmp_path)
    assert "Proved with" in shell(PROVE, tmp_path)


# `start` is apart because it alone boots a second VM beside the node, and needs cargo.
@pytest.mark.parametrize(
    "names",
    [["start"], [name for name in EXPERIMENTS if name != "start"]],
    ids=["two_vms", "one_vm"],
)
def test_the_benchmark_draws_its_figures(names: list[str], tmp_path: Path) -> None:
    whole = f"wallet bench {' '.join(EXPERIMENTS)} "
    assert BENCH.startswith(whole)
    shell(BENCH.replace(whole, f"wallet bench {' '.join(names)} --quick "), tmp_path)
    assert {plot.stem for plot in (tmp_path / "figures").glob("*.svg")} == set(names)
    assert "**under emulation**" in (tmp_path / "figures.md").read_text()


def test_the_simulator_draws_figure_10(tmp_path: Path) -> None:
    (tmp_path / "samples").mkdir()
    (tmp_path / "samples/500").symlink_to(shared_data("azure") / "2019-dirigent-500")
    assert "4,117,392 invocations" in shell(SIMULATE, tmp_path)
    assert (tmp_path / "figure10.png").read_bytes().startswith(b"\x89PNG")


def test_the_trusted_code_is_counted() -> None:
    assert re.search(r"(?m)^Monitor and gate.* [1-9][\d,]{4,} ", shell(COUNT, CHECKOUT))
