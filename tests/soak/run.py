"""`make soak`: mixed requests on two vCPUs. Every reply must be right, and no page be lost.

The users are here on the host. One request in 200 goes through the agent as it is made. The others
are sealed ahead and carried by guest.py, which is several times quicker under emulation.
"""

import os
import pickle
import random
import shutil
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest
from soak import mix
from testkit.calls import sealed_call
from testkit.guest import library
from testkit.machines import in_guest
from wallet import Client, Provider

HERE = Path(__file__).parent
REQUESTS = int(os.environ.get("SOAK_REQUESTS", 100_000))
SEED = int(os.environ.get("SOAK_SEED", 0))
ROUNDS = 20  # each on a channel of its own
KILL_EVERY = 1000  # requests
KILL_OWNER_EVERY = 10  # rounds


def seal(client, case):
    return sealed_call(client, case.name, case.event, **case.options)


def through_the_agent(client, cases):
    for case in cases:
        case.check(partial(client.invoke, case.name, case.event, **case.options))


def pages(node):
    with node.remote() as remote:
        remote.evict("zygotes")
    return in_guest.call(node, library.pages_before_and_after_a_trim)


@pytest.mark.timeout(4 * 3600)
def test_soak(node, tmp_path):
    rng, before, began = random.Random(SEED), pages(node), time.monotonic()
    providers = [
        Provider(shutil.copytree(HERE / "app", folder), keys=folder.with_suffix(".key"))
        for folder in (tmp_path / "first", tmp_path / "second")
    ]
    builds = [provider.build() for provider in providers]
    (copy := tmp_path / "copy").mkdir()
    shutil.copy(HERE / "guest.py", copy)
    images = {name: f"{image.parent.name}.zygote" for name, image in builds[0].zygotes.items()}
    for name, image in builds[0].zygotes.items():
        shutil.copy(image, copy / images[name])

    with ExitStack() as stack:
        remote = stack.enter_context(node.remote())
        apps = [provider.deploy(remote, test_root=node.test_root) for provider in providers]
        *opened, outside = (
            stack.enter_context(Client(node.url, apps[number % 2], node.test_root))
            for number in range(2 * ROUNDS + 1)
        )
        # On a round's own channel, the spins would overtake its other requests.
        clients, spinners = opened[:ROUNDS], opened[ROUNDS:]
        rounds = [list(mix.draw(rng, REQUESTS * 199 // 200 // ROUNDS)) for _ in clients]
        rest = list(mix.draw(rng, REQUESTS - sum(map(len, rounds))))
        sealed = [[(it, seal(clients[at], it)) for it in cases] for at, cases in enumerate(rounds)]
        plan = {
            "images": images,
            "bundles": [build.functions for build in builds],
            "spins": [
                [
                    sealed_call(it, "mixed", {"do": "spin", "token": ""}).data
                    for _ in range(len(cases) // KILL_EVERY + 2)
                ]
                for it, cases in zip(spinners, rounds, strict=True)
            ],
            "rounds": [
                (at % 2, [(case.name, bytes(request.data)) for case, request in pairs])
                for at, pairs in enumerate(sealed)
            ],
            "kill_every": KILL_EVERY,
            "kill_owner_every": KILL_OWNER_EVERY,
        }
        (copy / "plan.pickle").write_bytes(pickle.dumps(plan))
        with ThreadPoolExecutor(1) as pool:
            served = pool.submit(through_the_agent, outside, rest)
            inside = node.run(["python3", "guest.py"], copy)
            assert inside.returncode == 0, inside.stderr.decode()
            served.result()
        for pairs, replies in zip(sealed, pickle.loads(inside.stdout), strict=True):
            for (case, request), reply in zip(pairs, replies, strict=True):
                case.check(partial(request.open, reply))

    kinds = Counter(case.kind for cases in (*rounds, rest) for case in cases)
    killed = sum(len(cases[::KILL_EVERY]) for cases in rounds) + len(rounds[::KILL_OWNER_EVERY])
    after = pages(node)
    print(f"\n{kinds.total()} right replies in {time.monotonic() - began:.0f} s: {dict(kinds)}")
    print(f"{killed} callers killed. Pages in use, in the pool and free: {before}, then {after}")
    assert after == before
