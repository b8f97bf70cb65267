"""The results of one or more runs: raw samples by experiment, and the figures that follow."""

import json
import os
import re
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean, geometric_mean, linear_regression, median
from typing import Any

from wallet._errors import WalletError
from wallet._node import qemu
from wallet._system.tools import run

VERSION = 1
CHAIN_SIZE = str(1 << 20)
_DIGITS = 5


class Results:
    """Experiments by name. A later run of one replaces the earlier."""

    def __init__(self, file: Path | None = None) -> None:
        self.experiments: dict[str, dict[str, Any]] = {}
        if file and file.exists():
            try:
                document = json.loads(file.read_bytes())
                if document["version"] != VERSION:
                    raise ValueError(f"it has version {document['version']!r}, not {VERSION}")
                self.experiments = document["experiments"]
                self.document()
            except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
                raise WalletError(f"{file} is not a result of `wallet bench`: {error}") from error

    def add(self, name: str, samples: dict[str, Any], quick: bool) -> None:
        self.experiments[name] = {
            "date": datetime.now(UTC).date().isoformat(),
            "machine": _machine(),
            "load": round(os.getloadavg()[0], 1),
            "quick": quick,
            "samples": json.loads(json.dumps(samples), parse_float=_rounded),
        }

    def samples(self, name: str) -> dict[str, Any]:
        """Empty if that experiment has not run."""
        return dict(self.experiments[name]["samples"]) if name in self.experiments else {}

    def ratios(self) -> dict[str, float]:
        """Above 1, Wallet is ahead."""
        ratios = {}
        if start := self.samples("start"):
            for kind in ("cold", "lukewarm"):
                ratios[kind] = median(totals(start["cvm"])) / median(totals(start[kind]))
        if warm := self.samples("warm"):
            seconds = {name: median(each) for name, each in warm["seconds"].items()}
            fork = min(seconds["fork"], seconds["fork_all_cpus"])
            ratios["warm_empty"] = fork / seconds["wallet"]
        if sebs := self.samples("sebs"):
            ratios["warm_sebs"] = geometric_mean(
                paired(each["seconds"], "process", "wallet") for each in sebs.values()
            )
        if chain := self.samples("chain"):
            tls, wallet = (median(per_stage(chain[side][CHAIN_SIZE])) for side in ("tls", "wallet"))
            ratios["chain"] = tls / wallet
        if parallel := self.samples("parallel"):
            # A host's core may run at one of two speeds. A median would fall on one of them for a
            # single vCPU, and between them for two.
            ratios["parallel"] = fmean(parallel["two"]) / fmean(parallel["one"])
        if secrets := self.samples("secrets"):
            ratios["secrets"] = quotient(secrets["cases"][0]["seconds"], "plain", "handle")
        if crypto := self.samples("crypto"):
            ratios["crypto"] = min(
                quotient(rates, "monitor", "openssl") for rates in crypto["rates"].values()
            )
        if served := self.samples("served"):
            ratios["served"] = paired(served["seconds"], "uvicorn", "wallet")
        if loaded := self.samples("loaded"):
            few, many = sorted(loaded["rates"], key=int)
            ratios["loaded"] = paired(loaded["rates"], many, few)
        if fair := self.samples("fair"):
            # Means, so that the few calls that are held up for long count too.
            ratios["fair"] = fmean(fair["seconds"]["alone"]) / fmean(fair["seconds"]["beside"])
        return ratios

    def from_host(self) -> dict[str, float]:
        """An empty call's median seconds, and the part that its receipt adds to one without."""
        if not (served := self.samples("served")):
            return {}
        seconds = served["seconds"]
        added = paired(seconds, "wallet", "no_receipt") - 1
        return {"seconds": median(seconds["wallet"]), "receipt_adds": added}

    def density(self) -> dict[str, float]:
        density = {}
        if levels := self.samples("density"):
            most = max(levels, key=int)
            density["trustlets"] = float(most)
            density["idle_trustlet_kib"] = levels[most]["parked"] / 1024
            density["hot_trustlet_kib"] = levels[most]["hot"] / 1024
            density["wake_seconds"] = median(levels[most]["wake"])
        if functions := self.samples("functions"):
            density["functions"] = functions["ready"]
            density["function_kib"] = functions["each"] / 1024
        return density

    def starts(self) -> dict[str, float]:
        """Median seconds to the result of an empty function, by how it is started."""
        starts = {kind: median(totals(each)) for kind, each in self.samples("start").items()}
        if warm := self.samples("warm"):
            starts["warm"] = median(warm["seconds"]["wallet"])
            for kind in ("receipt", "one_shot"):
                starts[f"warm_{kind}"] = median(warm["seconds"][kind])
        return starts

    def document(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "emulated": True,
            "ratios": self.ratios(),
            "density": self.density(),
            "starts": self.starts(),
            "from_host": self.from_host(),
            "experiments": self.experiments,
        }

    def save(self, file: Path) -> None:
        partial = file.with_name(f"{file.name}.partial")
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            partial.write_text(json.dumps(self.document()) + "\n")
            partial.replace(file)
        except OSError as error:
            raise WalletError(f"cannot write {file}: {error.strerror}") from error


def totals(starts: list[dict[str, float]]) -> list[float]:
    return [sum(phases.values()) for phases in starts]


def quotient(samples: dict[str, list[float]], over: str, under: str) -> float:
    return median(samples[over]) / median(samples[under])


def paired(samples: dict[str, list[float]], over: str, under: str) -> float:
    """The median of each round's quotient, in which a drift of the machine's speed cancels."""
    return median(a / b for a, b in zip(samples[over], samples[under], strict=True))


def per_stage(by_length: dict[str, list[float]]) -> list[float]:
    """For each round, the slope of a chain's time over its length."""
    lengths = [int(length) for length in by_length]
    rounds = zip(*by_length.values(), strict=True)
    return [linear_regression(lengths, seconds).slope for seconds in rounds]


def _rounded(number: str) -> float:
    return float(f"{float(number):.{_DIGITS}g}")


def _machine() -> str:
    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return f"{os.cpu_count()} cores of {model}, QEMU {run(qemu.PROGRAM, '--version').split()[3]}"
