"""Runs one of SeBS's functions in trustlets, and checks each result against a native run."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wallet import _node
from wallet._client.app import App
from wallet._client.client import Client
from wallet._client.receipt import Receipt
from wallet._errors import WalletError
from wallet._lab.sebs import checks, inputs, servers, suite
from wallet._lab.sebs.handover import Handover
from wallet._lab.sebs.native import BUCKET, Case, Native, Outcome, stored_key
from wallet._lab.sebs.timing import Run, timed
from wallet._network import HOST_NAME, Network
from wallet._node import trial
from wallet._provider import builder
from wallet._sealed_store.objects import Objects
from wallet._storage.provider import open_store
from wallet._system.progress import step


@dataclass(frozen=True)
class Options:
    """How to run each function."""

    size: str
    start: str | None
    repeat: int
    data: Path | None
    in_guest: bool
    libos: str | None = None


def _serve(stack: ExitStack, node: _node.RunningNode, name: str, case: Case) -> int:
    """Start the function's server on a port that the node lets it reach."""
    for port in Network.parse(node.network).host_ports:
        with suppress(WalletError):
            stack.enter_context(servers.serving(name, port, case.download))
            return port
    raise WalletError(
        f"it needs a server here, and node {node.name} lets functions reach no port that is free: "
        "stop the node with `wallet down`, or boot it with `wallet up --host-port PORT`"
    )


def checked(
    node: _node.RunningNode, benchmark: suite.Benchmark, options: Options
) -> Iterator[tuple[dict[str, Any], Receipt, App]]:
    """The report of each run, with its receipt and the app to verify that against."""
    name, built = benchmark.name, builder.build(benchmark.folder, libos=options.libos)
    with ExitStack() as stack:
        programs = Native(benchmark, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        with step(f"running {name} natively, to check against"):
            case = inputs.prepare(benchmark, options.size, options.data, programs)
            port = _serve(stack, node, name, case) if benchmark.needs_server else 0
            native = programs.run(case, port)

        remote = stack.enter_context(Handover(node) if options.in_guest else node.remote())
        deployed = stack.enter_context(trial.deployed(built, node, remote))
        stack.enter_context(step(f"running {name} in a trustlet"))
        case.upload(store := open_store(deployed.keys, node.storage))
        events = [case.event_for(HOST_NAME, port, number) for number in range(options.repeat + 1)]
        runs: Iterable[Run]
        if isinstance(remote, Handover):
            runs = remote.timed(deployed, name, events, options.start)
        else:
            client = stack.enter_context(Client(remote, deployed.app, node.test_root))
            runs = timed(client, remote, name, events, options.start)
        for run in runs:
            key = stored_key(run.value)
            stored = Objects(store).download_stream(BUCKET, key) if key else None
            report = {
                "name": name,
                "language": benchmark.language,
                "libos": options.libos or "wallet",
                "size": options.size,
                "input": case.origin,
                "client": "guest" if options.in_guest else "host",
                "start": run.start,
                "seconds": round(run.seconds, 6),
                **run.counts,
                "result": run.value,
                "check": checks.check(name, Outcome(run.value, stored), native, programs),
            }
            yield report, Receipt(run.receipt), deployed.app
