"""Each system at the paper's size is quick, and gives the figures in docs/simulator.md."""

import pytest
from testkit.azure_traces import at_the_papers_size
from wallet._build.firmware import CHECKOUT


def delay(seconds):
    return f"{seconds:,.0f} s" if seconds >= 1 else f"{seconds * 1000:.1f} ms" if seconds else "0"


def slowdown(factor):
    return f"{factor:,.0f}" if factor >= 100 else f"{factor:.2f}"


@pytest.mark.parametrize(
    ("title", "options"),
    [
        ("Wallet, 8 zygotes", "--system=wallet --zygotes=8"),
        ("Wallet, a zygote for each app", "--system=wallet"),
        ("CVM", "--system=cvm --zygotes=8"),
        ("VM", "--system=vm --zygotes=8"),
        ("Container", "--system=container --zygotes=8"),
    ],
)
def test_a_row_of_the_table(title, options):
    lines = (CHECKOUT / "docs/simulator.md").read_text().splitlines()
    [row] = [line.split(" |") for line in lines if line.startswith(f"| {title} |")]
    run = at_the_papers_size(*options.split())
    for cell, name, show in ((row[1], "delay", delay), (row[3], "slowdown", slowdown)):
        assert cell.strip() == f"{show(run[name]['p50'])}, {show(run[name]['p99'])}"
