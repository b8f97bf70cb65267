"""Runs the simulator for each system and number of nodes."""

import json
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from wallet._build import firmware
from wallet._errors import WalletError
from wallet._lab.sim.systems import System

VERSION = 1
PERCENTILES = (50, 90, 99, 99.9, 100)


@dataclass(frozen=True)
class Settings:
    """docs/simulator.md describes these. The first number of `nodes` is the main one."""

    nodes: Sequence[int]
    slots: int
    cache: int
    keep_alive: float
    minutes: int | None
    copies: int
    load: int
    zygotes: int | None
    seed: int


@dataclass(frozen=True)
class Distribution:
    """`quantiles` are evenly spaced, from the least value to the greatest."""

    mean: float
    quantiles: list[float]

    def percentile(self, percent: float) -> float:
        return self.quantiles[round(percent / 100 * (len(self.quantiles) - 1))]

    def document(self) -> dict[str, float]:
        return {"mean": self.mean} | {f"p{each:g}": self.percentile(each) for each in PERCENTILES}


@dataclass(frozen=True)
class Run:
    """One system on one number of nodes."""

    system: str
    nodes: int
    starts: dict[str, int]
    queued: int
    delay: Distribution
    slowdown: Distribution


@dataclass(frozen=True)
class Study:
    """All the runs on one trace."""

    trace: dict[str, Any]
    settings: Settings
    systems: Mapping[str, System]
    runs: list[Run]

    def document(self) -> dict[str, Any]:
        """What --json prints."""
        runs = [
            vars(run) | {"delay": run.delay.document(), "slowdown": run.slowdown.document()}
            for run in self.runs
        ]
        return {"version": VERSION, **asdict(self), "runs": runs}


def conduct(files: Sequence[Path], systems: Mapping[str, System], settings: Settings) -> Study:
    """Replay the trace in `files`. Every run gets the same invocations."""
    cases = [(name, nodes) for nodes in settings.nodes for name in systems]
    shared = asdict(settings)
    clusters = [shared | asdict(systems[name]) | {"nodes": nodes} for name, nodes in cases]
    job = json.dumps({"scale": shared, "clusters": clusters})
    program = firmware.locate().simulator
    done = subprocess.run([program, job, *files], capture_output=True, encoding="utf-8")
    if done.returncode != 0:
        raise WalletError(done.stderr.strip() or f"the simulator ended with {done.returncode}")
    answer = json.loads(done.stdout)
    runs = [
        Run(
            name,
            nodes,
            dict(zip(("cold", "lukewarm", "warm"), run["starts"], strict=True)),
            run["queued"],
            Distribution(**run["delay"]),
            Distribution(**run["slowdown"]),
        )
        for (name, nodes), run in zip(cases, answer["runs"], strict=True)
    ]
    return Study(answer["trace"], settings, systems, runs)
