"""The results as Markdown."""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean, geometric_mean, median
from typing import Any

from wallet._lab.bench.markdown import number, size, spread, table
from wallet._lab.bench.results import Results, paired, per_stage, quotient, totals
from wallet._lab.bench.summary import summary

STARTS = {
    "cvm": "cvm",
    "cold": "Cold",
    "preallocated": "Cold, pool preallocated",
    "one_vcpu": "Cold, on one vCPU",
    "lukewarm": "Lukewarm",
}
PHASES = {
    "firmware": "OVMF, and loading Linux",
    "kernel": "Linux",
    "reading": "Reading the image",
    "measuring": "Copying and hashing chunks",
    "runtime": "Starting Python",
    "attestation": "Attestation",
    "function": "Opening and importing the function",
    "trustlet": "Creating the trustlet",
    "request": "First request",
}
_WARM = {
    "wallet": "Wallet",
    "no_receipt": "Wallet, `receipt=False`",
    "one_shot": "Wallet, one-shot request",
    "process": "process",
    "fork": "fork",
    "fork_all_cpus": "fork, free to use both vCPUs",
}
_COUNTS = {
    "vmpl_switches": "VMPL switches",
    "exits": "Exits",
    "faults": "Faults",
    "pages_copied": "Pages copied",
    "rmpadjusts": "RMPADJUSTs",
    "bytes_hashed": "Bytes hashed",
}
_EMULATORS = ("vmpl_switches", "exits", "rmpadjusts")

Section = Callable[[dict[str, Any]], Iterator[str]]


def render(results: Results, figure: Callable[[str], str] = lambda _: "") -> str:
    """Every table. `figure` gives what follows an experiment's, by its name."""
    blocks = [*_conditions(results), summary(results)]
    for name, (title, section) in _SECTIONS.items():
        if samples := results.samples(name):
            blocks += [f"### {title}", *section(samples), figure(name)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _conditions(results: Results) -> Iterator[str]:
    runs = results.experiments
    machines = "; ".join(sorted({run["machine"] for run in runs.values()}))
    dates = ", ".join(sorted({run["date"] for run in runs.values()}))
    load = max(run["load"] for run in runs.values())
    yield (
        f"Measured **under emulation** on {machines} ({dates}; load average up to {load}).\n"
        "A cell with brackets is a median and its quartiles."
    )
    if quick := [name for name, run in runs.items() if run["quick"]]:
        yield f"**Too few samples to mean anything, as run with `--quick`: {', '.join(quick)}.**"


def _start(samples: dict[str, Any]) -> Iterator[str]:
    kinds = [kind for kind in STARTS if kind in samples]

    def cells(phase: str) -> Iterator[str]:
        for kind in kinds:
            seconds = [each[phase] for each in samples[kind] if phase in each]
            yield number(1000 * median(seconds)) if seconds else ""

    rows = [(title, *cells(phase)) for phase, title in PHASES.items()]
    rows.append(("**To the first result**", *(spread(totals(samples[kind])) for kind in kinds)))
    rows.append(("Samples", *(str(len(samples[kind])) for kind in kinds)))
    yield table(("ms", *(STARTS[kind] for kind in kinds)), rows)


def _warm(samples: dict[str, Any]) -> Iterator[str]:
    def count(name: str, counter: str) -> str:
        if name not in samples["counts"]:
            return ""
        busy, idle = (median(c[counter] for c in samples["counts"][n]) for n in (name, "idle"))
        # The monitor counts nothing of what a baseline does.
        mine = name not in ("process", "fork") or counter in _EMULATORS
        return number(max(0, round(busy - idle, 1))) if mine else ""

    yield table(
        ("Per request", "ms", *_COUNTS.values()),
        (
            (title, spread(samples["seconds"][name]), *(count(name, c) for c in _COUNTS))
            for name, title in _WARM.items()
        ),
    )


def _sebs(samples: dict[str, Any]) -> Iterator[str]:
    yield table(
        ("ms", "New process", "Cold", "Lukewarm", "Warm", "process", "process / warm", "Rounds"),
        (
            (
                name,
                spread([each["process_start"]]),
                *(spread(totals(each[kind])) for kind in ("cold", "lukewarm")),
                *(spread(each["seconds"][side]) for side in ("wallet", "process")),
                number(paired(each["seconds"], "process", "wallet")),
                len(each["seconds"]["wallet"]),
            )
            for name, each in samples.items()
        ),
    )
    yield table(
        ("Per warm request", *_COUNTS.values(), "Faults in a new trustlet", "Input"),
        (
            (
                name,
                *(number(each["counts"][counter]) for counter in _COUNTS),
                number(each["first_counts"]["faults"]),
                each["input"],
            )
            for name, each in samples.items()
        ),
    )
    yield table(
        ("", "Image", "Shared", "Private", "Creating a trustlet, ms", "Copying instead, ms"),
        (
            (
                name,
                *(size(each[part]) for part in ("image", "shared", "private")),
                spread(each["creation"]),
                spread([each["copying"]]),
            )
            for name, each in samples.items()
        ),
    )


def _gramine(samples: dict[str, Any]) -> Iterator[str]:
    sides = {"wallet": "Wallet", "gramine": "Wallet on Gramine", "direct": "gramine-direct"}
    ratios = [
        [paired(each["seconds"], "direct", side) for side in ("wallet", "gramine")]
        for each in samples.values()
    ]
    rows: list[Sequence[object]] = [
        (
            name,
            *(spread(each["seconds"][side]) for side in sides),
            *map(number, own),
            len(each["seconds"]["direct"]),
        )
        for (name, each), own in zip(samples.items(), ratios, strict=True)
    ]
    means = (number(geometric_mean(column)) for column in zip(*ratios, strict=True))
    rows.append(("**Geometric mean**", "", "", "", *means, ""))
    quotients = ("gramine-direct / Wallet", "gramine-direct / Wallet on Gramine")
    yield table(("Warm, ms", *sides.values(), *quotients, "Rounds"), rows)
    yield table(
        ("Memory of a zygote, a snapshot and a trustlet", "Wallet", "Wallet on Gramine"),
        ((name, *map(size, each["memory"].values())) for name, each in samples.items()),
    )


def _chain(samples: dict[str, Any]) -> Iterator[str]:
    rows = []
    for message in samples["wallet"]:
        both = [samples[side][message] for side in ("wallet", "tls")]
        two = (spread(side["2"]) for side in both)
        rows.append((size(int(message)), *two, *(spread(per_stage(side)) for side in both)))
    head = ("Two stages: Wallet", "TLS", "One more stage: Wallet", "TLS")
    yield table(("ms", *head), rows)
    yield table(
        ("Per stage, with 1 MiB", *_COUNTS.values()),
        [("Wallet", *(number(samples["counts"][counter]) for counter in _COUNTS))],
    )


def _parallel(samples: dict[str, Any]) -> Iterator[str]:
    rates = [spread(samples[cpus], 1) for cpus in ("one", "two")]
    means = [number(fmean(samples[cpus])) for cpus in ("one", "two")]
    yield table(("", "1 vCPU", "2 vCPUs"), [("Requests a second", *rates), ("Mean", *means)])


def _payload(samples: dict[str, Any]) -> Iterator[str]:
    def row(length: int, seconds: float, memory: int) -> Sequence[str]:
        per_mib = number(1000 * seconds / (length >> 20))
        return size(length), number(1000 * seconds), per_mib, size(memory), number(memory / length)

    yield table(
        ("Each way", "ms", "ms per MiB", "Peak memory", "Times the payload"),
        (row(int(length), **each) for length, each in samples.items()),
    )


def _density(samples: dict[str, Any]) -> Iterator[str]:
    yield table(
        ("Trustlets", "Each, parked", "One, hot", "Create, ms", "Wake and serve, ms", "Warm, ms"),
        (
            (
                number(int(level)),
                *(size(each[state]) for state in ("parked", "hot")),
                *(spread(each[action]) for action in ("creation", "wake", "warm")),
            )
            for level, each in samples.items()
        ),
    )


def _functions(samples: dict[str, Any]) -> Iterator[str]:
    counts = (number(samples[key]) for key in ("tried", "ready"))
    yield table(
        ("Tried", "Ready", "Memory of each", "Wake and serve, ms"),
        [(*counts, size(samples["each"]), spread(samples["wake"]))],
    )


def _secrets(samples: dict[str, Any]) -> Iterator[str]:
    def row(
        delay: int, requests: int, handshake: bool, seconds: dict[str, list[float]]
    ) -> Sequence[object]:
        plain, handle = seconds["plain"], seconds["handle"]
        added = [late - early for early, late in zip(plain, handle, strict=True)]
        share = f"{quotient(seconds, 'handle', 'plain') - 1:.1%}"
        case = (
            f"{delay} ms, {requests} request{'s' * (requests > 1)}{', two handshakes' * handshake}"
        )
        return case, *map(spread, (plain, handle, added)), share, len(added)

    yield table(
        (
            "Backend, and requests on a connection",
            "Plain key, ms",
            "Handle, ms",
            "Added, ms",
            "Added",
            "Rounds",
        ),
        (row(**case) for case in samples["cases"]),
    )
    yield table(
        ("One request, no delay", *_COUNTS.values()),
        (
            (title, *(number(samples["counts"][side][counter]) for counter in _COUNTS))
            for side, title in (("plain", "Plain key"), ("handle", "Handle"))
        ),
    )


def _crypto(samples: dict[str, Any]) -> Iterator[str]:
    yield table(
        ("MB/s, not emulated", "The monitor's", f"OpenSSL {samples['openssl']}", "Ratio"),
        (
            (
                algorithm,
                *(spread(rates[side], 1e-6) for side in ("monitor", "openssl")),
                number(quotient(rates, "monitor", "openssl")),
            )
            for algorithm, rates in samples["rates"].items()
        ),
    )


def _apps(samples: dict[str, Any]) -> Iterator[str]:
    parts = {"The first app": slice(1), "Each further app": slice(1, None)}
    yield table(
        ("One empty function", "First call, ms", "Memory"),
        (
            (title, spread(samples["seconds"][part]), size(median(samples["memory"][part])))
            for title, part in parts.items()
        ),
    )


def _served(samples: dict[str, Any]) -> Iterator[str]:
    titles = {
        "wallet": "Wallet",
        "no_receipt": "Wallet, `receipt=False`",
        "uvicorn": "uvicorn",
    }
    rows = ((title, spread(samples["seconds"][name])) for name, title in titles.items())
    yield table(("Per call", "ms"), rows)


def _loaded(samples: dict[str, Any]) -> Iterator[str]:
    rows = ((callers, spread(rates, 1)) for callers, rates in samples["rates"].items())
    yield table(("Callers", "Calls a second"), rows)


def _fair(samples: dict[str, Any]) -> Iterator[str]:
    titles = {"alone": "Alone", "beside": "Beside 8 spinners and 32 sleepers"}
    yield table(
        ("An empty call", "ms", "Mean", "Longest"),
        (
            (titles[name], spread(each), number(1000 * fmean(each)), number(1000 * max(each)))
            for name, each in samples["seconds"].items()
        ),
    )


_SECTIONS: dict[str, tuple[str, Section]] = {
    "start": ("Starting an empty function", _start),
    "warm": ("A warm empty request", _warm),
    "sebs": ("SeBS", _sebs),
    "gramine": ("SeBS on Gramine", _gramine),
    "chain": ("Chains", _chain),
    "parallel": ("Two vCPUs", _parallel),
    "payload": ("Large payloads", _payload),
    "density": ("Many trustlets", _density),
    "functions": ("Many functions", _functions),
    "secrets": ("Secrets by handle", _secrets),
    "apps": ("Several apps", _apps),
    "served": ("An empty call from the host", _served),
    "loaded": ("Many callers", _loaded),
    "fair": ("Beside a busy app", _fair),
    "crypto": ("Cryptography", _crypto),
}
