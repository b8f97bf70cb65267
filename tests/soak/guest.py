"""The soak's callers inside the guest: `guest.py REQUESTS SEED` prints what they did."""

import os
import random
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mix
from wallet import Client, Provider
from wallet.guest import Monitor

THREADS = 4
ROUND = 1000  # requests on one channel
SPIN = {"do": "spin", "token": ""}


def provider_of(name):
    """Each name is another app, with the same code."""
    provider = Provider("built", keys=f"{name}.key")
    provider.app_file = Path(f"{name}.app")
    return provider


def doomed():
    """A caller with a zygote of its own, which is killed while its request spins."""
    with Monitor() as monitor:
        client = Client(monitor, provider_of("doomed").deploy(monitor))
        mix.echo(client, random.Random(0))
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGKILL]).start()
        client.invoke("mixed", SPIN)


def kill_a_caller(trustlet, request, rng):
    """Kills a process in the middle of its call. The trustlet must then serve the next."""
    if not (child := os.fork()):
        try:
            trustlet.invoke(request.data)
        finally:
            os._exit(0)
    time.sleep(rng.uniform(0.01, 0.1))
    os.kill(child, signal.SIGKILL)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    rng.choice([trustlet.rollback, trustlet.park])()


def soak(requests, seed):
    with Monitor() as monitor:
        providers = [provider_of("first"), provider_of("second")]
        apps = [provider.deploy(monitor) for provider in providers]
        build = providers[0].build()
        zygote = monitor.create_zygote(build.zygotes["mixed"])

        def one_round(number):
            rng = random.Random(f"{seed} {number}")
            with Client(monitor, rng.choice(apps)) as client:
                done = mix.call(client, rng, min(ROUND, requests - number * ROUND))
            trustlet = zygote.create_trustlet(build.functions["mixed"])
            with Client(monitor, apps[0]) as client:
                kill_a_caller(trustlet, client.seal("mixed", SPIN), rng)
                event = {"do": "echo", "token": str(number)}
                request = client.seal("mixed", event)
                assert request.open(trustlet.invoke(request.data)).value == {**event, "left": []}
            trustlet.delete()
            done.update(["killed in its call", "one-shot"])
            if number % 20 == 0:
                ended = subprocess.run([sys.executable, __file__, "doomed"])
                assert ended.returncode == -signal.SIGKILL
                done["killed with its zygote"] += 1
            # Gives memory back while the other threads' requests run.
            monitor.trim()
            return done

        with ThreadPoolExecutor(THREADS) as pool:
            return sum(pool.map(one_round, range(-(-requests // ROUND))), Counter())


if __name__ == "__main__":
    if sys.argv[1] == "doomed":
        doomed()
    else:
        print(dict(soak(*map(int, sys.argv[1:]))))
