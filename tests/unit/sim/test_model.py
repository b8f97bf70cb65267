"""The simulated cluster, against queueing theory and cases worked out step by step."""

import math
import random

import pytest

STARTS = (10, 2, 0)


def test_small_case(replay):
    # Two nodes of one slot, with room for one function each.
    rows = [
        ("a", "f", 0, 5),  # cold on node 0: begins at 10, ends at 15
        ("a", "f", 1, 5),  # node 0 is busy, so cold on node 1: begins at 11, ends at 16
        ("a", "f", 2, 1),  # queued until 15, warm on node 0: delay 13, ends at 16
        ("a", "g", 20, 2),  # lukewarm on node 0, where it replaces f: ends at 24
        ("b", "f", 21, 10),  # another app's f is cold on node 1: ends at 41
        ("a", "f", 30, 2),  # f is cached nowhere now; lukewarm beside g: ends at 34
        ("a", "f", 94, 1),  # idle for just the 60 s: warm, ends at 95
        ("a", "f", 156, 5),  # idle for 61 s: cold
    ]
    run = replay(rows, STARTS, nodes=2, slots=1, cache=1, keep_alive=60)
    assert run["starts"] == {"cold": 4, "lukewarm": 2, "warm": 2}
    assert run["queued"] == 1
    # The delays are 10, 10, 13, 2, 10, 2, 0 and 10.
    expected = {"mean": 57 / 8, "p50": 10, "p90": 13, "p99": 13, "p99.9": 13, "p100": 13}
    assert run["delay"] == expected
    # Those of a's g and b's f are 2.
    of_f = (3 * 3 * 14 * 2 * 1 * 3) ** (1 / 6)
    assert run["slowdown"]["p50"] == pytest.approx(2)
    assert run["slowdown"]["p100"] == pytest.approx(of_f)


def test_the_least_recently_used_function_is_evicted(replay):
    rows = [(app, "f", 100 * turn, 1) for turn, app in enumerate("abacab")]
    run = replay(rows, STARTS, nodes=1, cache=2)
    assert run["starts"] == {"cold": 4, "lukewarm": 0, "warm": 2}  # c evicts b, not a


def test_an_invocation_joins_a_start_that_is_under_way(replay):
    run = replay([("a", "f", arrival, 1) for arrival in (0, 9, 10)], STARTS, nodes=2)
    assert run["starts"] == {"cold": 2, "lukewarm": 0, "warm": 1}
    assert run["delay"]["mean"] == pytest.approx((10 + 1 + 0) / 3)


def test_only_wallet_starts_lukewarm(simulate, tmp_path):
    trace = tmp_path / "trace.csv"
    trace.write_text("app,func,end_timestamp,duration\na,f,1,1\na,g,100,0\n")
    runs = {run["system"]: run for run in simulate(trace)["runs"]}
    delays = {name: (run["delay"]["p50"], run["delay"]["p100"]) for name, run in runs.items()}
    assert delays == {
        "wallet": (0.0103, 2.38),
        "cvm": (8.3, 8.3),
        "vm": (3.7, 3.7),
        "container": (1.93, 1.93),
    }
    assert runs["wallet"]["slowdown"]["p100"] == pytest.approx(11.3)  # 0 s counts as 1 ms


@pytest.mark.parametrize(("nodes", "slots", "offered"), [(1, 1, 0.5), (2, 3, 4.2)])
def test_erlang_c(replay, nodes, slots, offered):
    """With free starts, Poisson arrivals and exponential durations, it is an M/M/c queue."""
    rng, now, rows = random.Random(1), 0, []
    for _ in range(200_000):
        now += rng.expovariate(offered)
        rows.append(("a", "f", now, rng.expovariate(1)))
    run = replay(rows, (0, 0, 0), nodes=nodes, slots=slots)

    servers = nodes * slots
    full = offered**servers / math.factorial(servers) * servers / (servers - offered)
    waits = full / (full + sum(offered**k / math.factorial(k) for k in range(servers)))
    drain = servers - offered
    assert run["queued"] / len(rows) == pytest.approx(waits, rel=0.03)
    assert run["delay"]["mean"] == pytest.approx(waits / drain, rel=0.06)
    assert run["delay"]["p90"] == pytest.approx(math.log(waits / 0.1) / drain, rel=0.06)


def plain_model(rows, nodes, slots, cache, keep_alive):
    """The rules of docs/simulator.md with no index or heap. Gives each start's kind and delay."""
    ends, cached, now, turn = [[] for _ in range(nodes)], [], 0, 0
    order = list(dict.fromkeys(row[:2] for row in rows))
    for app, name, arrival, duration in rows:
        now = max(now, arrival)
        while not (free := [n for n in range(nodes) if sum(e > now for e in ends[n]) < slots]):
            now += 1
        cached = [each for each in cached if now <= each["idle"] + keep_alive]
        usable = [each for each in cached if each["node"] in free and each["ready"] <= now]
        starting = [each for each in cached if each["node"] in free and each["ready"] > now]
        joined = None
        if same := [each for each in usable if each["function"] == (app, name)]:
            node, kind = same[0]["node"], 2
        elif related := [each for each in usable if each["function"][0] == app]:
            node, kind = related[0]["node"], 1
        elif same := [each for each in starting if each["function"] == (app, name)]:
            node, kind, joined = same[0]["node"], 0, same[0]["ready"]
        else:
            node, kind = min(free, key=lambda n: (n - turn) % nodes), 0
            turn = node + 1
        ready = joined or now + STARTS[kind]
        ends[node].append(ready + duration)
        here = [each for each in cached if each["node"] == node]
        if own := next((each for each in here if each["function"] == (app, name)), None):
            own.update(ready=min(own["ready"], ready), idle=max(own["idle"], ready + duration))
        else:
            if len(here) == cache:
                cached.remove(min(here, key=lambda e: (e["idle"], order.index(e["function"]))))
            cached.append(dict(node=node, function=(app, name), ready=ready, idle=ready + duration))
        yield kind, ready - arrival


@pytest.mark.parametrize("seed", range(20))
def test_agrees_with_a_plain_model(replay, seed):
    rng = random.Random(seed)
    arrivals = sorted(rng.randrange(600) for _ in range(200))
    rows = [(rng.choice("abcd"), rng.choice("fgh"), at, rng.randrange(9)) for at in arrivals]
    settings = {name: rng.randint(1, 4) for name in ("nodes", "slots", "cache")}
    settings["keep_alive"] = rng.choice([0, 15, 600])
    kinds, delays = zip(*plain_model(rows, **settings), strict=True)
    run = replay(rows, STARTS, **settings)
    assert list(run["starts"].values()) == [kinds.count(kind) for kind in range(3)]
    assert run["delay"]["mean"] == pytest.approx(sum(delays) / len(rows))
    assert run["delay"]["p90"] == sorted(delays)[179]
