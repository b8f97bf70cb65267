"""`wallet measure`: the measurements that reports and receipts should show, with no key or node."""

import json
from dataclasses import asdict
from pathlib import Path

import click

from wallet._attestation import igvm, launch
from wallet._build import firmware, origin
from wallet._errors import WalletError
from wallet._formats.messages import IO_FUNCTION

_JSON_VERSION = 1


@click.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path), required=False)
@click.option(
    "--cpus",
    type=click.IntRange(1, launch.MAX_CPUS),
    metavar="N",
    help="Print instead the launch digest in the reports of a VM with N vCPUs.",
)
@click.option(
    "--direct-vmsa",
    is_flag=True,
    help="Print instead the launch digest on a host with direct VMSAs, for any number of vCPUs.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def measure(path: Path | None, cpus: int | None, direct_vmsa: bool, as_json: bool) -> None:
    """Print the measurement of a firmware's IGVM file, or those of a function or app.

    Without PATH, measure the firmware that was built on this machine. A firmware's measurement is
    its entry in `monitors`, and serves any number of vCPUs. The compiler and commit that built it
    go to standard error.
    """
    path = path or firmware.locate().igvm
    if (data := _read_igvm(path)) is not None:
        if cpus or direct_vmsa:
            launched = launch.for_host(data, cpus or 1, direct_vmsa=direct_vmsa)
            name, digest = "launch_digest", launch.launch_digest(launched, cpus or 1).hex()
            click.echo("This launch digest is for comparing reports, not for `monitors`.", err=True)
        else:
            name, digest = "monitor", launch.firmware_measurement(data).hex()
        built_by = origin.look_up(firmware.locate(), data)
        if as_json:
            click.echo(json.dumps({"format": _JSON_VERSION, name: digest, **asdict(built_by)}))
        else:
            click.echo(digest)
            click.echo(built_by, err=True)
        return
    if cpus or direct_vmsa:
        raise click.UsageError(f"--cpus and --direct-vmsa take an IGVM file, and {path} is none")

    # Imported late: whoever only checks a firmware should not need the builders.
    from wallet._artifacts.prebuilt import INDEX
    from wallet._cli.build import note_omissions
    from wallet._provider.builder import build

    if (path / INDEX).exists():
        raise WalletError(
            f"{path} holds a prebuilt app ({INDEX}), which says nothing of any source: "
            "measure a folder that holds the source alone"
        )
    built, functions = build(path), {}
    for name, function in built.functions.items():
        note_omissions(function)
        functions[name] = {
            "function": function.measurement.hex(),
            "zygote": function.zygote.measurement.hex(),
        }
    if built.io:  # its archive holds the provider's secrets, and no code
        functions[IO_FUNCTION] = {"zygote": built.io.measurement.hex()}
    if as_json:
        click.echo(json.dumps({"format": _JSON_VERSION, "functions": functions}))
        return
    for name, digests in functions.items():
        click.echo("\n".join([name, *(f"  {part:<9} {text}" for part, text in digests.items())]))


def _read_igvm(path: Path) -> bytes | None:
    """The file's contents if it is, or is named as, an IGVM file."""
    if path.is_dir() or path.suffix in (".py", ".js", ".toml"):
        return None
    try:
        with path.open("rb") as file:
            data = file.read(igvm.MAX_FILE_SIZE + 1)
    except OSError as error:
        raise WalletError(f"cannot read {path}: {error.strerror}") from error
    return data if data.startswith(igvm.MAGIC) or path.suffix == ".igvm" else None
