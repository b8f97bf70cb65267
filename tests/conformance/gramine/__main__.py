"""The command: compares both suites, or says why it cannot."""

import os
import sys
from pathlib import Path

import click
from wallet._errors import WalletError

from conformance.comparison import compare, with_options
from conformance.gramine.suite import MODULES, assemble

REQUIRED_PERCENT = 95
VARIABLE = "WALLET_GRAMINE_SOURCE"


@click.command()
@click.argument("modules", nargs=-1, type=click.Choice(list(MODULES)), metavar="[MODULE]...")
@with_options
def main(modules, **options):
    """Run each MODULE of Gramine's tests, by default both, on Linux and in a trustlet."""
    if not (source := os.environ.get(VARIABLE)):
        print(f"skipped: {VARIABLE} does not name Gramine's source, with its tests built")
        return
    units = {module: [f"test_{module}"] for module in modules or MODULES}
    sys.exit(not compare(assemble(Path(source)), units, REQUIRED_PERCENT, **options))


if __name__ == "__main__":
    try:
        main()
    except WalletError as error:
        sys.exit(f"gramine-suites: {error}")
