"""The command that compares CPython's tests."""

import sys

import click
from wallet._errors import WalletError

from conformance.comparison import compare, with_options
from conformance.suite import MODULES, RUNTIMES, assemble

REQUIRED_PERCENT = 99


@click.command()
@click.argument("modules", nargs=-1, type=click.Choice(MODULES), metavar="[MODULE]...")
@click.option("--runtime", default=RUNTIMES[0], type=click.Choice(RUNTIMES), show_default=True)
@with_options
def main(modules, runtime, **options):
    """Run CPython's tests of each MODULE, by default of all, on Linux and in a trustlet."""
    suite = assemble(runtime)
    units = {module: suite.units(module) for module in modules or MODULES}
    sys.exit(not compare(suite, units, REQUIRED_PERCENT, **options))


if __name__ == "__main__":
    try:
        main()
    except WalletError as error:
        sys.exit(f"conformance: {error}")
