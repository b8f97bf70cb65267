"""What `wallet run` and `wallet invoke` share: their options, and making the requests."""

import math
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from wallet import App, Client, Receipt
from wallet._cli import json_values
from wallet._client.evidence import EMULATED
from wallet._errors import OutcomeUnknown, WalletError
from wallet._formats.policy import MAX_TIMEOUT
from wallet._formats.records import Refused
from wallet._system.progress import idle, note, note_failure, note_logs, waiting
from wallet._system.terminal import continued

_Command = TypeVar("_Command", bound=Callable[..., None])


def _seconds(_context: click.Context, _option: click.Parameter, value: float | None) -> Any:
    if value is not None and (math.isnan(value) or not 0 < value <= MAX_TIMEOUT):
        raise click.BadParameter(f"{value:g} is not above 0 and at most {MAX_TIMEOUT}")
    return value


def _new_file(_context: click.Context, _option: click.Parameter, file: Path | None) -> Any:
    # Found out now, before a request has run whose receipt would be lost.
    if file is not None and not file.parent.is_dir():
        raise click.BadParameter(f"there is no folder {file.parent}")
    return file


_EVENT_OPTIONS = (
    click.option(
        "--input", "inputs", multiple=True, metavar="JSON", help="An event; by default {}."
    ),
    click.option(
        "--input-file",
        "input_files",
        multiple=True,
        type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path),
        help="A JSON event, or one a line. - is standard input.",
    ),
    click.option(
        "--timeout", type=float, callback=_seconds, metavar="SECONDS", help="For each request."
    ),
)
_receipt = click.option(
    "--receipt",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    callback=_new_file,
    help="Save the receipt here. Those of later inputs get .2, .3 and so on appended.",
)


def event_options(command: _Command) -> _Command:
    """Add --input, --input-file and --timeout."""
    for option in reversed(_EVENT_OPTIONS):
        command = option(command)
    return command


libos_option = click.option(
    "--libos",
    type=click.Choice(["wallet", "gramine"]),
    help="What the functions run on, whatever wallet.toml says. Gramine must be installed.",
)


def request_options(command: _Command) -> _Command:
    """Add --receipt to the `event_options`."""
    return event_options(_receipt(command))


def read_events(inputs: Sequence[str], files: Sequence[Path]) -> list[Any]:
    """The events of --input, then those of --input-file."""
    try:
        events = [_parse_input(text) for text in inputs]
        for file in files:
            source = Path("/dev/stdin") if file == Path("-") else file
            is_typed = source != file and sys.stdin and sys.stdin.isatty()
            with idle() if is_typed else waiting(f"reading the events of {source}"):
                events += json_values.parse(json_values.read(source), str(source))
    except WalletError as error:
        raise click.UsageError(str(error)) from error
    return events or [{}]


def _parse_input(text: str) -> Any:
    # What a shell leaves of {"$secret": "..."} in double quotes. The function would get the value.
    if re.search(r'[{,]\s*""\s*:\s*"', text):
        raise WalletError(
            'an --input has the key "": if the shell has expanded "$secret", put that in single '
            "quotes, and otherwise use --input-file"
        )
    source = (
        "an --input with a secret"
        if json_values.SECRET in text.lower()
        else f"--input {text!r:.80}"
    )
    return json_values.parse_one(text, source)


def invoke_each(
    client: Client, name: str, events: Sequence[Any], timeout: float | None, save: Path | None
) -> list[Receipt]:
    """Print each event's result or the cause of its failure. Returns the successes' receipts."""
    receipts = []
    for number, event in enumerate(events, 1):
        result = None
        try:
            start = ", which may have to start its runtime" if number == 1 else ""
            with waiting(f"waiting for request {number} of {len(events)}{start}"):
                result = client.invoke(name, event, timeout=timeout)
            note_logs(result.logs)
            click.echo(continued(json_values.dump(result.value), wrap=sys.stdout))
            assert result.receipt is not None
            if save:
                result.receipt.save(save if number == 1 else f"{save}.{number}")
            receipts.append(result.receipt)
        except WalletError as error:
            outcome = "ran, but then" if result else _outcome(error)
            note_failure(f"request {number} of {len(events)} {outcome}", error)
    return receipts


def _outcome(error: WalletError) -> str:
    # These are checked only once the request has been sent.
    answers = ("reply", "receipt", "intermediate")
    bad_answer = isinstance(error, Refused) and error.args[0] in answers
    return "may have run" if bad_answer or isinstance(error, OutcomeUnknown) else "failed"


def proof(receipt: Receipt, app: App, test_root: Path | None) -> dict[str, Any]:
    """What `receipt` shows, once it has been verified as a third party would."""
    proved = receipt.verify(app, test_root=test_root)
    shown: dict[str, Any] = {
        "emulated": proved.monitor.emulated,
        "product": proved.monitor.product,
        "monitor": proved.monitor.firmware,
        "zygote": proved.stages[0].zygote.hex(),
        "function": proved.stages[0].function.hex(),
    }
    if proved.policy.entries[proved.name].is_chain:
        del shown["zygote"], shown["function"]
        shown["chain"] = ", then ".join(stage.name for stage in proved.stages)
        if len(proved.monitors) > 1:
            shown["chain"] += f", with {len(proved.monitors)} linked receipts"
    return shown


def describe(shown: dict[str, Any]) -> list[str]:
    """A `proof` as lines for a person."""
    platform = EMULATED if shown["emulated"] else f"AMD SEV-SNP on {shown['product']}"
    rows: dict[str, str] = {
        key: shown[key] for key in ("chain", "function", "zygote", "monitor") if key in shown
    }
    rows |= {"receipt": "verified", "platform": platform}
    return [f"{label:<9} {text}" for label, text in rows.items()]


def note_proof(receipts: Sequence[Receipt], app: App, test_root: Path | None) -> None:
    """Say what ran and where."""
    if receipts:
        for line in describe(proof(receipts[-1], app, test_root)):
            note(line)


def finish(receipts: Sequence[Receipt], requests: int, app: App, test_root: Path | None) -> None:
    """`note_proof`, and exit with 1 if a request failed."""
    note_proof(receipts, app, test_root)
    if len(receipts) < requests:
        sys.exit(1)
