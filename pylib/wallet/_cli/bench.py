"""`wallet bench`: measures Wallet against its baselines."""

import json
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from wallet import _node
from wallet._build import firmware, gramine_install
from wallet._errors import WalletError
from wallet._lab.bench import (
    CALLER_EXPERIMENTS,
    EXPERIMENTS,
    HOST_EXPERIMENTS,
    callers,
    crypto,
    host,
    tables,
)
from wallet._lab.bench.page import Page
from wallet._lab.bench.results import Results
from wallet._network import Network, free_ports
from wallet._system.progress import note, step

_ALL = (*HOST_EXPERIMENTS, *EXPERIMENTS, *CALLER_EXPERIMENTS)
_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command(epilog=f"Experiments: {', '.join(_ALL)}. docs/performance.md describes them.")
@click.argument("names", nargs=-1, type=click.Choice(_ALL), metavar="[NAME]...")
@click.option("--quick", is_flag=True, help="Tiny counts, to see that the experiments run.")
@click.option("--json", "as_json", is_flag=True, help="Print ratios, density and every sample.")
@click.option("--results", "file", type=_FILE, help="A JSON file to add the results to.")
@click.option("--page", type=_FILE, help='A Markdown file whose section "Results" to rewrite.')
@click.option("--no-run", is_flag=True, help="Only report what --results holds.")
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder with SeBS's data files. Those that it lacks are generated.",
)
@click.option(
    "--name", "node", help="A node that is up, with two --host-port, in place of a new one."
)
def bench(
    names: tuple[str, ...],
    quick: bool,
    as_json: bool,
    file: Path | None,
    page: Path | None,
    no_run: bool,
    data: Path | None,
    node: str | None,
) -> None:
    """Run the experiments NAME, by default all, on emulated SEV-SNP. Keep the machine idle."""
    results, target = Results(file), page and Page(page)
    if no_run and (names or not results.experiments):
        raise click.UsageError("--no-run takes no NAME, and needs --results from an earlier run")
    chosen = [] if no_run else [name for name in _ALL if name in names or not names]
    if chosen and firmware.CHECKOUT == firmware.SHIPPED:
        raise WalletError("the benchmarks build their baselines with cargo: run them in a checkout")
    if "gramine" in chosen:
        try:
            gramine_install.find()
        except gramine_install.NotInstalled as error:
            if names:
                raise
            note(f"the experiment `gramine` is left out: {error}")
            chosen.remove("gramine")
    failed = []
    for name, outcome in _outcomes(chosen, quick, data, node):
        if isinstance(outcome, WalletError):
            note(f"{name} failed: {outcome}")
            failed.append(name)
            continue
        results.add(name, outcome, quick)
        if file:
            results.save(file)
    if results.experiments:
        click.echo(json.dumps(results.document()) if as_json else tables.render(results).rstrip())
        if target:
            target.write(results)
    if failed:
        raise WalletError(f"{len(failed)} of {len(chosen)} failed: {', '.join(failed)}")


def _outcomes(
    names: Sequence[str], quick: bool, data: Path | None, node: str | None
) -> Iterator[tuple[str, dict[str, Any] | WalletError]]:
    if "crypto" in names:
        try:
            with step("measuring crypto"):
                rates = crypto.measure(quick)
            yield "crypto", rates
        except WalletError as error:
            yield "crypto", error
    inside = [name for name in names if name in EXPERIMENTS]
    outside = [name for name in names if name in CALLER_EXPERIMENTS]
    if inside or outside:
        spare, *ports = free_ports(3)
        settings = _node.Settings(network=Network(host_ports=tuple(ports)), spare_port=spare)
        with nullcontext(_node.require(node)) if node else _node.booted(settings) as running:
            if inside:
                yield from host.run(running, inside, quick, data)
            yield from callers.run(running, outside, quick, None if node else spare)
