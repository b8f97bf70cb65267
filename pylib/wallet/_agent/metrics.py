"""The node's figures in Prometheus's text format, version 0.0.4. None names an app or a tenant."""

import threading
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from itertools import accumulate

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300)


class Durations:
    """A histogram of seconds for each kind of start."""

    def __init__(self, starts: tuple[str, ...]) -> None:
        self._lock = threading.Lock()
        self._counts = {start: [0] * (len(_BOUNDS) + 1) for start in starts}
        self._sums = dict.fromkeys(starts, 0.0)

    def add(self, start: str, seconds: float) -> None:
        with self._lock:
            self._counts[start][bisect_left(_BOUNDS, seconds)] += 1
            self._sums[start] += seconds

    def samples(self) -> dict[str, float]:
        samples: dict[str, float] = {}
        with self._lock:
            for start, counts in self._counts.items():
                for bound, count in zip((*_BOUNDS, "+Inf"), accumulate(counts), strict=True):
                    samples[f'_bucket{{start="{start}",le="{bound}"}}'] = count
                samples[f'_sum{{start="{start}"}}'] = self._sums[start]
                samples[f'_count{{start="{start}"}}'] = sum(counts)
        return samples


def labelled(label: str, values: Mapping[str, float]) -> dict[str, float]:
    """Samples with one label, whose values are the agent's own words and need no escaping."""
    return {f'{{{label}="{key}"}}': value for key, value in values.items()}


def family(name: str, kind: str, text: str, samples: float | Mapping[str, float]) -> Iterator[str]:
    """The lines of one metric. The keys of `samples` are what follows its name."""
    yield f"# HELP wallet_{name} {text}\n# TYPE wallet_{name} {kind}\n"
    for suffix, value in (samples if isinstance(samples, Mapping) else {"": samples}).items():
        yield f"wallet_{name}{suffix} {value}\n"
