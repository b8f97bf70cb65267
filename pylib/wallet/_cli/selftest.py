"""`wallet selftest`: whether this host keeps the rules that Wallet depends on."""

import json
import signal
import sys
from typing import Any

import click
from click.core import ParameterSource

from wallet import _node, _selftest
from wallet._cli.node import machine_options
from wallet._node import machine


@click.command()
@click.option("--name", default=_node.DEFAULT, show_default=True, help="Which node, if it is up.")
@machine_options
@click.option("--json", "as_json", is_flag=True, help="One JSON object, with the host's versions.")
def selftest(name: str, as_json: bool, **options: Any) -> None:
    """Check the platform, from launching a VM to verifying a function's receipt.

    A node that is up is tested as it was launched, and its apps go on running. Otherwise one is
    booted for the test. Exits with 1 unless every check ran and passed.
    """
    if node := _node.find(name):
        _refuse_others(node, options | {"qemu": machine.program(options["qemu"])})
    try:
        settings = _selftest.settings_of(node) if node else _node.Settings(**options)
    except ValueError as error:
        raise click.UsageError(str(error)) from error
    # So that the test's app is withdrawn, and its files are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    findings = _selftest.run(name, settings)
    click.echo(json.dumps(findings.as_json()) if as_json else findings.table())
    sys.exit(0 if findings.passed else 1)


def _refuse_others(node: _node.RunningNode, options: dict[str, Any]) -> None:
    """Or whoever asks for hardware could be told that the emulator has passed."""
    context, launched = click.get_current_context(), _selftest.settings_of(node)
    for option in context.command.params:
        key = str(option.name)
        given = key in options and context.get_parameter_source(key) is not ParameterSource.DEFAULT
        if given and options[key] != getattr(launched, key):
            raise click.UsageError(
                f"node {node.name} is up, and was not launched with this {option.opts[0]}: "
                "leave that out, or give a --name that is not up"
            )
