"""`wallet verify`: checks a saved receipt offline, and says what it proves."""

import warnings
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from wallet import App
from wallet._cli import citations, json_values
from wallet._cli.report import echo_shortfalls, parse_time
from wallet._client.receipt import RETIRED, Proved, Receipt
from wallet._formats import values
from wallet._formats.policy import MAX_BODY
from wallet._system import files

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.argument("receipt", type=_FILE)
@click.option("--app", "app_file", type=_FILE, required=True, help="An app file that you trust.")
@click.option("--function", metavar="NAME", help="Refuse a receipt of another function or chain.")
@click.option("--input", "input_file", type=_FILE, help="The event: JSON, or CBOR if *.cbor.")
@click.option("--output", "output_file", type=_FILE, help="The result: JSON, or CBOR if *.cbor.")
@click.option("--exact", is_flag=True, help="Refuse a receipt from an earlier policy of the app.")
@click.option("--test-root", type=_FILE, help="Also trust this root of an emulated platform.")
@click.option("--at", type=parse_time, metavar="TIME", help="When certificates must be valid.")
def verify(
    receipt: Path,
    app_file: Path,
    function: str | None,
    input_file: Path | None,
    output_file: Path | None,
    exact: bool,
    test_root: Path | None,
    at: datetime | None,
) -> None:
    """Verify RECEIPT offline, and that it is of the function, input and output given."""
    app = App.load(app_file)
    warnings.filterwarnings("ignore", "RETIRED|UNDER THE FLOOR")  # this command prints them
    proved = Receipt.load(receipt).verify(
        app,
        function=function,
        input=_value(input_file),
        output=_value(output_file),
        test_root=test_root,
        at=at,
        exact=exact,
    )
    if proved.retired:
        click.echo(f"{RETIRED.format(proved.name)}.")
        click.echo("The receipt is genuine, but not of today's app. --exact refuses it.")
    if proved.monitor.emulated:
        click.echo("Verified against a test root. The platform is EMULATED: whoever ran it could")
        click.echo("read the request and forge this receipt.")
    else:
        click.echo(f"Verified: an AMD {proved.monitor.product} processor vouches for the monitor.")
    ran = ", then ".join(stage.name for stage in proved.stages)
    plan = proved.policy.entries[proved.name]
    if plan.is_chain:
        ran = f"the chain {plan.name} ({ran})"
    who = "A monitor" if len(proved.monitors) == 1 else "Monitors"
    click.echo(f"{who} that the app file accepts ran {ran} to completion, and signed for it.")
    rows = [
        ("called", f"is {function}" if function else "NOT CHECKED: pass --function"),
        ("input", _checked(input_file, "--input")),
        ("output", _checked(output_file, "--output")),
        (
            "caller",
            f"{proved.caller}, with the id {proved.caller_id}" if proved.caller else "anonymous",
        ),
        ("request", proved.request),
        ("app", app.id),
        ("policy", _policy(proved, app)),
    ]
    for number, (stage, inputs) in enumerate(zip(plan.rules, plan.inputs, strict=True), 1):
        if plan.is_chain:
            taken = ", ".join(f"stage {value}" if value else "the input" for value in inputs)
            rows += [(f"stage {number}", f"{stage.name}, on {taken}")]
        rows += [("function", stage.function.hex()), ("zygote", stage.zygote.hex())]
        uses = [*stage.network, *["storage"] * stage.storage, *["kept state"] * stage.keep_state]
        uses += ["secrets"] * stage.secrets
        uses += [f"the readable secret {name}" for name in stage.readable]
        if uses:
            rows += [("could use", f"{', '.join(uses)}; what came from there is NOT PROVED")]
    rows += [("read", citations.show(each)) for each in proved.reads]
    if (more := proved.read_count - len(proved.reads)) > 0:
        rows += [("read", f"{more} more, hashed into the last entry of a node that had too many")]
    for io in proved.policy.involved(plan)[len(plan.rules) :]:
        rows += [(io.name, io.zygote.hex())]
    for monitor in proved.monitors:
        rows += [("monitor", str(monitor.firmware)), ("TCB", str(monitor.tcb))]
    for name, text in rows:
        click.echo(f"  {name:<9} {text}")
    for monitor in proved.monitors:
        echo_shortfalls(monitor)
    if proved.reads:
        click.echo("Each `read` is a stored name and its version, which need not be the latest.")
    click.echo("Not proved: when it ran, how often, or that the code is right.")


def _value(file: Path | None) -> Any:
    if file is None:
        return ...
    if file.suffix.lower() == ".cbor":
        return values.Encoded(files.read(file, "value", MAX_BODY))
    return json_values.parse_one(json_values.read(file), str(file))


def _checked(file: Path | None, option: str) -> str:
    return f"is the one in {file}" if file else f"NOT CHECKED: pass {option}"


def _policy(proved: Proved, app: App) -> str:
    if not proved.earlier:
        return f"version {app.version}, the app file's"
    code = "the same code ran"
    if proved.retired:
        code = "what ran, or its rights, the app file lists as RETIRED"
    return f"version {proved.policy.version}, EARLIER than the app file's {app.version}; {code}"
