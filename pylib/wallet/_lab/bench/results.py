"""The results of one or more runs: raw samples by experiment, and the figures that follow."""

import json
import os
import re
from datetime import UTC, datetime
from itertools import product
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
                if "receipt" in self.samples("warm").get("seconds", ()):
                    raise ValueError("an earlier version took it without receipts")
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
        rounds = self.rounds()
        ratios = {
            key: geometric_mean(each) if key.endswith("_sebs") else median(each)
            for key, each in rounds.items()
            if key != "receipt_adds"
        }
        if parallel := self.samples("parallel"):
            # A host's core may run at one of two speeds. A median would fall on one of them for a
            # single vCPU, and between them for two.
            ratios["parallel"] = fmean(parallel["two"]) / fmean(parallel["one"])
        if crypto := self.samples("crypto"):
            ratios["crypto"] = min(
                quotient(rates, "monitor", "openssl") for rates in crypto["rates"].values()
            )
        if fair := self.samples("fair"):
            # Means, so that the few calls that are held up for long count too.
            ratios["fair"] = fmean(fair["seconds"]["alone"]) / fmean(fair["seconds"]["beside"])
        return ratios

    def rounds(self) -> dict[str, list[float]]:
        """What each round, or each of SeBS's functions, alone would make of a ratio."""
        rounds = {}
        start, sebs = self.samples("start"), self.samples("sebs").values()
        if start:
            for kind in ("cold", "lukewarm"):
                pairs = product(totals(start["cvm"]), totals(start[kind]))
                rounds[kind] = [cvm / own for cvm, own in pairs]
        if start and sebs:
            rounds["cold_sebs"] = [
                (self.cvm_boot() + each["process_start"]) / median(totals(each["cold"]))
                for each in sebs
            ]
        if sebs:
            rounds["warm_sebs"] = [paired(each["seconds"], "process", "wallet") for each in sebs]
        if warm := self.samples("warm"):
            rounds["warm_empty"] = quotients(warm["seconds"], _quicker_fork(warm), "wallet")
        if chain := self.samples("chain"):
            slopes = {side: per_stage(chain[side][CHAIN_SIZE]) for side in ("tls", "wallet")}
            rounds["chain"] = quotients(slopes, "tls", "wallet")
        if parallel := self.samples("parallel"):
            rounds["parallel"] = quotients(parallel, "two", "one")
        if secrets := self.samples("secrets"):
            rounds["secrets"] = quotients(secrets["cases"][0]["seconds"], "plain", "handle")
        if served := self.samples("served"):
            rounds["served"] = quotients(served["seconds"], "uvicorn", "wallet")
            added = quotients(served["seconds"], "wallet", "no_receipt")
            rounds["receipt_adds"] = [each - 1 for each in added]
        if loaded := self.samples("loaded"):
            few, many = sorted(loaded["rates"], key=int)
            rounds["loaded"] = quotients(loaded["rates"], many, few)
        return rounds

    def cvm_boot(self) -> float:
        """The seconds of a cvm's start that are the same for any function."""
        cvm = self.samples("start")["cvm"]
        phases = ("firmware", "kernel", "attestation")
        return float(median(sum(each[phase] for phase in phases) for each in cvm))

    def apps(self) -> dict[str, float]:
        """For a further app on a runtime that another uses: its first call, and its memory."""
        if not (apps := self.samples("apps")):
            return {}
        seconds, memory = (median(apps[key][1:]) for key in ("seconds", "memory"))
        return {"first_call_seconds": seconds, "app_mib": memory / (1 << 20)}

    def from_host(self) -> dict[str, float]:
        """An empty call's median seconds, and the part that its receipt adds to one without."""
        if not (served := self.samples("served")):
            return {}
        added = median(self.rounds()["receipt_adds"])
        return {"seconds": median(served["seconds"]["wallet"]), "receipt_adds": added}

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
            for kind in ("no_receipt", "one_shot"):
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
            "apps": self.apps(),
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
    return median(quotients(samples, over, under))


def quotients(samples: dict[str, list[float]], over: str, under: str) -> list[float]:
    return [a / b for a, b in zip(samples[over], samples[under], strict=True)]


def _quicker_fork(warm: dict[str, Any]) -> str:
    return min(("fork", "fork_all_cpus"), key=lambda name: median(warm["seconds"][name]))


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
