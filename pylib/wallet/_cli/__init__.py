"""The `wallet` command. Each command's module is imported only when it is used."""

import importlib
from typing import Any

import click

from wallet._errors import WalletError

# Command name to the module of this package that defines a click command of that name.
_COMMANDS: dict[str, str] = {
    # The node.
    "up": "node",
    "down": "node",
    "status": "status",
    "logs": "node",
    "exec": "node",
    "tenant": "tenant",
    "doctor": "doctor",
    "selftest": "selftest",
    "cluster": "cluster",
    # Functions.
    "run": "run",
    "sebs": "sebs",
    "bench": "bench",
    # Apps.
    "init": "build",
    "build": "build",
    "deploy": "apps",
    "withdraw": "apps",
    "invoke": "apps",
    "storage": "storage",
    # Evidence.
    "verify": "verify",
    "measure": "measure",
    "report": "report",
    # Analysis.
    "simulate": "simulate",
    "leaks": "leaks",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"{__name__}.{_COMMANDS[cmd_name]}")
        commands = (value for value in vars(module).values() if isinstance(value, click.Command))
        return next(command for command in commands if command.name == cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except WalletError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands)
@click.version_option(package_name="wallet-faas")
def main() -> None:
    """Confidential serverless computing on AMD SEV-SNP."""
