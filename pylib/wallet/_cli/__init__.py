"""The `wallet` command. Each command's module is imported only when it is used."""

import errno
import importlib
import os
import sys
from typing import Any

import click

from wallet._errors import WalletError
from wallet._system import terminal
from wallet._system.progress import failure, waiting

# Each command's name, the module of this package that defines it, and its line in `wallet --help`.
_COMMANDS: dict[str, tuple[str, str]] = {
    # The node.
    "up": ("node", "Boot a node, leave it running, and print its URL."),
    "down": ("node", "Let a node's requests finish, and stop it."),
    "status": ("status", "Describe the nodes that are up."),
    "logs": ("node", "Print a node's logs, also after it has stopped."),
    "exec": ("node", "Run a command as root in a node's untrusted guest."),
    "tenant": ("tenant", "Give out deploy tokens and quotas."),
    "doctor": ("doctor", "Check what a node needs from this machine."),
    "selftest": ("selftest", "Check the platform, from a VM's launch to a receipt."),
    "cluster": ("cluster", "Run several nodes behind one address, on Ray Serve."),
    # Functions.
    "run": ("run", "Run a function in a trustlet, once for each input."),
    "sebs": ("sebs", "Run SeBS's functions, unmodified."),
    "bench": ("bench", "Measure Wallet against its baselines."),
    # Apps.
    "init": ("build", "Write a commented wallet.toml, and a first function."),
    "build": ("build", "Build an app, and pin its packages in wallet.lock."),
    "deploy": ("apps", "Build an app, stage it on attested nodes, and switch to it."),
    "releases": ("releases", "List an app's releases, and which of them serve."),
    "retire": ("releases", "End an app's earlier releases."),
    "rollback": ("releases", "Make an earlier release current again."),
    "caller": ("caller", "Give out and revoke the credentials of an app's callers."),
    "keys": ("keys", "Encrypt, back up and restore an app's key file."),
    "app": ("app", "Show or fetch an app file, or read an app's logs and usage."),
    "withdraw": ("apps", "Ask a node's monitor to wipe an app's key and policy."),
    "invoke": ("invoke", "Call a deployed function or chain, and verify the result."),
    "storage": ("storage", "Put, get, list and remove an app's stored files."),
    # Evidence.
    "attest": ("attest", "Challenge a node, and check it against an app file."),
    "verify": ("verify", "Verify a saved receipt offline."),
    "measure": ("measure", "Print the measurements of a firmware, function or app."),
    "report": ("report", "Work with SEV-SNP attestation reports."),
    # Analysis.
    "simulate": ("simulate", "Replay a trace on clusters of nodes, VMs and containers."),
    "leaks": ("leaks", "Find data that flows from one request into a later one."),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        try:
            module = importlib.import_module(f"{__name__}.{_COMMANDS[cmd_name][0]}")
        except ModuleNotFoundError as error:
            if error.name not in sys.stdlib_module_names:
                raise
            raise click.ClickException(
                f"`wallet {cmd_name}` needs Linux, and this Python has no module {error.name}. "
                "`wallet invoke`, `attest`, `verify` and `report` work here"
            ) from error
        commands = (value for value in vars(module).values() if isinstance(value, click.Command))
        return next(command for command in commands if command.name == cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        # Click's own would import every command, and most of them need Linux.
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        with terminal.escaping():
            try:
                with waiting("working"):
                    return super().invoke(ctx)
            except WalletError as error:
                failure("Error", error)
                ctx.exit(1)
            except click.ClickException as error:
                error.show()  # here, where the names in it are still escaped
                ctx.exit(error.exit_code)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        # Out here, as --help and --version print before `invoke`.
        try:
            return super().main(*args, **kwargs)
        except OSError as error:
            problem = _explain(error)
        except MemoryError:
            problem = "this command ran out of memory"
        failure("Error", WalletError(problem))
        sys.exit(1)


def _explain(error: OSError) -> str:
    """Words for a failure of this machine's, such as a full disk, that no command has explained."""
    try:
        sys.stdout.flush()
    except OSError as unwritten:
        # Python would try again as it exits, and print a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return f"cannot write to standard output: {unwritten.strerror}"
    if error.filename is None and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"cannot write to a file or to standard output: {error.strerror}"
    return f"{error.filename}: {error.strerror}" if error.filename else str(error)


@click.group(cls=_Commands)
@click.version_option(package_name="wallet-faas")
def main() -> None:
    """Confidential serverless computing on AMD SEV-SNP."""
