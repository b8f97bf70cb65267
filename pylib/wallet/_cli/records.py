"""`wallet app logs` and `usage`: the records that monitors keep of an app's requests."""

import json
import sys
from collections import Counter, defaultdict
from dataclasses import asdict
from datetime import datetime

import click

from wallet._cli.managing import json_option, manages
from wallet._cli.report import parse_time
from wallet._client.evidence import EMULATED
from wallet._errors import WalletError
from wallet._provider.journal import Journal, Record
from wallet._provider.management import Management
from wallet._system.progress import note, note_failure
from wallet._system.terminal import quoted

_GAPS_SHOWN = 10
_ANONYMOUS = "(anonymous)"
_since = click.option("--since", type=parse_time, metavar="TIME", help="Leave out what is older.")


@click.command()
@_since
@click.option("--request", "id", metavar="ID", help="Only the request that a caller's error names.")
@json_option
@manages
def logs(app: Management, since: datetime | None, id: str | None, as_json: bool) -> None:
    """Fetch and print the record of each request to the app at PATH."""
    journal, found = app.journal(), False
    for record in journal.records(since):
        if not record.request.startswith((id or "").strip().lower()):
            continue
        found = True
        if as_json:
            click.echo(json.dumps(asdict(record), default=datetime.isoformat))
            continue
        click.echo(_line(record))
        for text in filter(None, (record.logs, record.error)):
            click.echo(quoted(text))
    _finish(app, journal)
    if id and not found:
        raise WalletError(f"no record is of the request {id}")


def _line(record: Record) -> str:
    return (
        f"{record.time:%Y-%m-%dT%H:%M:%SZ}  {record.monitor[:8]}#{record.number}  "
        f"{record.request}  {record.caller or _ANONYMOUS}  {record.function}  "
        f"release {record.release}  {record.status}  {record.milliseconds} ms"
    )


@click.command()
@_since
@json_option
@manages
def usage(app: Management, since: datetime | None, as_json: bool) -> None:
    """Fetch the records of the app at PATH, and add them up by caller and function."""
    journal = app.journal()
    totals: dict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
    counted = set()
    for record in journal.records(since):
        # A host can have a one-shot request run on several monitors. Its caller sent it once.
        if (record.request, record.position) not in counted:
            counted.add((record.request, record.position))
            totals[record.caller or "", record.caller_id or "", record.function].update(
                requests=record.position == 0,
                failed=record.status in ("failed", "stopped"),
                milliseconds=record.milliseconds,
            )
    if totals and not as_json:
        click.echo(f"{'requests':>9} {'failed':>7} {'seconds':>10}  function  caller")
    for (caller, id, function), total in sorted(totals.items()):
        sums = {key: int(total[key]) for key in ("requests", "failed", "milliseconds")}
        if as_json:
            who = {"caller": caller or None, "caller_id": id or None, "function": function}
            click.echo(json.dumps({**who, **sums}))
        else:
            figures = (
                f"{sums['requests']:>9} {sums['failed']:>7} {sums['milliseconds'] / 1000:>10.3f}"
            )
            click.echo(f"{figures}  {function}  {f'{caller} ({id})' if caller else _ANONYMOUS}")
    _finish(app, journal)


def _finish(app: Management, journal: Journal) -> None:
    gaps = journal.gaps()
    for gap in gaps[-_GAPS_SHOWN:]:
        last = gap.first + gap.count - 1
        note(
            f"MISSING: the records {gap.first} to {last} of monitor {gap.monitor[:8]} at {gap.node}"
        )
    if gaps:
        note(f"{sum(gap.count for gap in gaps)} records that monitors counted are missing in all")
    if journal.emulated:
        note(f"there are records from {EMULATED}")
    for name, error in app.failures.items():
        note_failure(f"no new records came from {name}", error)
    if app.failures:
        sys.exit(1)
