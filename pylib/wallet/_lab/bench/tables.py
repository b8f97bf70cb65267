"""The results as Markdown."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import fmean, geometric_mean, median, quantiles
from typing import Any

from wallet._lab.bench.results import Results, paired, per_stage, quotient, totals

# What each ratio divides, the paper's figure, and the least that Wallet aims for.
_RATIOS = {
    "cold": ("cvm start / cold start", "3.5", 6),
    "lukewarm": ("cvm start / lukewarm start", "800, unprotected", 400),
    "warm_empty": ("fork / warm empty request", "", 3),
    "warm_sebs": ("process / warm SeBS request", "1.18, unprotected", 0.95),
    "chain": ("one more stage with 1 MiB: TLS / data object", "17 to 30, between VMs", 30),
    "parallel": ("throughput on 2 vCPUs / on 1", "", 1.8),
    "secrets": ("HTTPS to a 50 ms backend: plain key / handle", "0.912, in LeakLess", 0.912),
    "crypto": ("the monitor's speed / OpenSSL's, the lower of two", "no acceleration", 0.7),
    "served": ("from the host: uvicorn and TLS / `Client.invoke`", "", 1),
    "loaded": ("from the host: throughput with 200 callers / with 8", "", 0.9),
    "fair": ("from the host: a quick app alone / beside a busy one", "", 0.4),
}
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
    "receipt": "Wallet, signed receipt",
    "one_shot": "Wallet, one-shot request and receipt",
    "process": "process",
    "fork": "fork",
    "fork_all_cpus": "fork, free to use both vCPUs",
}
_COUNTS = {
    "vmpl_switches": "VMPL switches",
    "exits": "Exits",
    "faults": "Faults",
    "pages_copied": "Pages copied",
    "bytes_hashed": "Bytes hashed",
}

Section = Callable[[dict[str, Any]], Iterator[str]]


def render(results: Results, figure: Callable[[str], str] = lambda _: "") -> str:
    """Every table. `figure` gives what follows an experiment's, by its name."""
    blocks = [*_conditions(results), *_summary(results)]
    for name, (title, section) in _SECTIONS.items():
        if samples := results.samples(name):
            blocks += [f"### {title}", *section(samples), figure(name)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def size(count: float) -> str:
    unit, name = (1 << 20, "MiB") if count >= 1 << 20 else (1 << 10, "KiB")
    return f"{number(count / unit)} {name}"


def _spread(values: Sequence[float], scale: float = 1000) -> str:
    """The median and the quartiles, by default of seconds in milliseconds."""
    if len(values) == 1:
        return number(values[0] * scale)
    low, middle, high = (number(v * scale) for v in quantiles(values, method="inclusive"))
    return f"{middle} ({low} to {high})"


def _table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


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


def _summary(results: Results) -> Iterator[str]:
    rows = []
    for key, value in results.ratios().items():
        meaning, paper, goal = _RATIOS[key]
        rows.append(
            (f"`{key}`", meaning, f"**{number(value)}**", f"≥ {goal}", value >= goal, paper)
        )
    if (added := results.from_host().get("receipt_adds")) is not None:
        meaning = "from the host: the part that a receipt adds to an empty call"
        rows.append(
            ("`receipt_adds`", meaning, f"**{number(added)}**", "≤ 0.25", added <= 0.25, "")
        )
    density = results.density()
    if (idle := density.get("idle_trustlet_kib")) is not None:
        meaning = f"KiB for each of {number(density['trustlets'])} parked trustlets"
        rows.append(
            ("`idle_trustlet_kib`", meaning, f"**{number(idle)}**", "≤ 32", idle <= 32, "60")
        )
    if (ready := density.get("functions")) is not None:
        meaning = "distinct functions ready at once"
        rows.append(("`functions`", meaning, f"**{number(ready)}**", "≥ 1,000", ready >= 1000, ""))
    if rows:
        yield _table(
            ("Key", "Meaning", "Measured", "Goal", "Met", "Paper"),
            ((*row[:4], "yes" if row[4] else "**no**", row[5]) for row in rows),
        )


def _start(samples: dict[str, Any]) -> Iterator[str]:
    kinds = [kind for kind in STARTS if kind in samples]

    def cells(phase: str) -> Iterator[str]:
        for kind in kinds:
            seconds = [each[phase] for each in samples[kind] if phase in each]
            yield number(1000 * median(seconds)) if seconds else ""

    rows = [(title, *cells(phase)) for phase, title in PHASES.items()]
    rows.append(("**To the first result**", *(_spread(totals(samples[kind])) for kind in kinds)))
    rows.append(("Samples", *(str(len(samples[kind])) for kind in kinds)))
    yield _table(("ms", *(STARTS[kind] for kind in kinds)), rows)


def _warm(samples: dict[str, Any]) -> Iterator[str]:
    def count(name: str, counter: str) -> str:
        if name not in samples["counts"]:
            return ""
        busy, idle = (median(c[counter] for c in samples["counts"][n]) for n in (name, "idle"))
        # The monitor counts nothing of what a baseline does.
        mine = name not in ("process", "fork") or counter in ("vmpl_switches", "exits")
        return number(max(0, round(busy - idle, 1))) if mine else ""

    yield _table(
        ("Per request", "ms", *_COUNTS.values()),
        (
            (title, _spread(samples["seconds"][name]), *(count(name, c) for c in _COUNTS))
            for name, title in _WARM.items()
        ),
    )


def _sebs(samples: dict[str, Any]) -> Iterator[str]:
    yield _table(
        ("ms", "New process", "Cold", "Lukewarm", "Warm", "process", "process / warm", "Rounds"),
        (
            (
                name,
                _spread([each["process_start"]]),
                *(_spread(totals(each[kind])) for kind in ("cold", "lukewarm")),
                *(_spread(each["seconds"][side]) for side in ("wallet", "process")),
                number(paired(each["seconds"], "process", "wallet")),
                len(each["seconds"]["wallet"]),
            )
            for name, each in samples.items()
        ),
    )
    yield _table(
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
    yield _table(
        ("", "Image", "Shared", "Private", "Creating a trustlet, ms", "Copying instead, ms"),
        (
            (
                name,
                *(size(each[part]) for part in ("image", "shared", "private")),
                _spread(each["creation"]),
                _spread([each["copying"]]),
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
            *(_spread(each["seconds"][side]) for side in sides),
            *map(number, own),
            len(each["seconds"]["direct"]),
        )
        for (name, each), own in zip(samples.items(), ratios, strict=True)
    ]
    means = (number(geometric_mean(column)) for column in zip(*ratios, strict=True))
    rows.append(("**Geometric mean**", "", "", "", *means, ""))
    quotients = ("gramine-direct / Wallet", "gramine-direct / Wallet on Gramine")
    yield _table(("Warm, ms", *sides.values(), *quotients, "Rounds"), rows)
    yield _table(
        ("Memory of a zygote, a snapshot and a trustlet", "Wallet", "Wallet on Gramine"),
        ((name, *map(size, each["memory"].values())) for name, each in samples.items()),
    )


def _chain(samples: dict[str, Any]) -> Iterator[str]:
    rows = []
    for message in samples["wallet"]:
        both = [samples[side][message] for side in ("wallet", "tls")]
        two = (_spread(side["2"]) for side in both)
        rows.append((size(int(message)), *two, *(_spread(per_stage(side)) for side in both)))
    head = ("Two stages: Wallet", "TLS", "One more stage: Wallet", "TLS")
    yield _table(("ms", *head), rows)
    yield _table(
        ("Per stage, with 1 MiB", *_COUNTS.values()),
        [("Wallet", *(number(samples["counts"][counter]) for counter in _COUNTS))],
    )


def _parallel(samples: dict[str, Any]) -> Iterator[str]:
    rates = [_spread(samples[cpus], 1) for cpus in ("one", "two")]
    means = [number(fmean(samples[cpus])) for cpus in ("one", "two")]
    yield _table(("", "1 vCPU", "2 vCPUs"), [("Requests a second", *rates), ("Mean", *means)])


def _payload(samples: dict[str, Any]) -> Iterator[str]:
    def row(length: int, seconds: float, memory: int) -> Sequence[str]:
        per_mib = number(1000 * seconds / (length >> 20))
        return size(length), number(1000 * seconds), per_mib, size(memory), number(memory / length)

    yield _table(
        ("Each way", "ms", "ms per MiB", "Peak memory", "Times the payload"),
        (row(int(length), **each) for length, each in samples.items()),
    )


def _density(samples: dict[str, Any]) -> Iterator[str]:
    yield _table(
        ("Trustlets", "Each, parked", "One, hot", "Create, ms", "Wake and serve, ms", "Warm, ms"),
        (
            (
                number(int(level)),
                *(size(each[state]) for state in ("parked", "hot")),
                *(_spread(each[action]) for action in ("creation", "wake", "warm")),
            )
            for level, each in samples.items()
        ),
    )


def _functions(samples: dict[str, Any]) -> Iterator[str]:
    counts = (number(samples[key]) for key in ("tried", "ready"))
    yield _table(
        ("Tried", "Ready", "Memory of each", "Wake and serve, ms"),
        [(*counts, size(samples["each"]), _spread(samples["wake"]))],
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
        return case, *map(_spread, (plain, handle, added)), share, len(added)

    yield _table(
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
    yield _table(
        ("One request, no delay", *_COUNTS.values()),
        (
            (title, *(number(samples["counts"][side][counter]) for counter in _COUNTS))
            for side, title in (("plain", "Plain key"), ("handle", "Handle"))
        ),
    )


def _crypto(samples: dict[str, Any]) -> Iterator[str]:
    yield _table(
        ("MB/s, not emulated", "The monitor's", f"OpenSSL {samples['openssl']}", "Ratio"),
        (
            (
                algorithm,
                *(_spread(rates[side], 1e-6) for side in ("monitor", "openssl")),
                number(quotient(rates, "monitor", "openssl")),
            )
            for algorithm, rates in samples["rates"].items()
        ),
    )


def _served(samples: dict[str, Any]) -> Iterator[str]:
    titles = {
        "wallet": "Wallet, signed receipt",
        "no_receipt": "Wallet, `receipt=False`",
        "uvicorn": "uvicorn",
    }
    rows = ((title, _spread(samples["seconds"][name])) for name, title in titles.items())
    yield _table(("Per call", "ms"), rows)


def _loaded(samples: dict[str, Any]) -> Iterator[str]:
    rows = ((callers, _spread(rates, 1)) for callers, rates in samples["rates"].items())
    yield _table(("Callers", "Calls a second"), rows)


def _fair(samples: dict[str, Any]) -> Iterator[str]:
    titles = {"alone": "Alone", "beside": "Beside another app's 8 spinners and 32 sleepers"}
    yield _table(
        ("An empty call", "ms", "Mean", "Longest"),
        (
            (titles[name], _spread(each), number(1000 * fmean(each)), number(1000 * max(each)))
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
    "served": ("An empty call from the host", _served),
    "loaded": ("Many callers", _loaded),
    "fair": ("Beside a busy app", _fair),
    "crypto": ("Cryptography", _crypto),
}
