"""Carries the soak's sealed requests inside the guest, a process on each vCPU, and kills callers.

It reads plan.pickle, and prints the pickled replies of each round.
"""

import os
import pickle
import random
import signal
import sys
import time
from multiprocessing import get_context

from wallet.guest import Monitor

with open("plan.pickle", "rb") as file:
    PLAN = pickle.load(file)
IMAGES, BUNDLES = PLAN["images"], PLAN["bundles"]


def trustlets_of(app, zygotes):
    def create(name, links=()):
        return zygotes[IMAGES[name]].create_trustlet(BUNDLES[app][name], links)

    trustlets = {name: create(name) for name in IMAGES}
    trustlets["diamond"] = create("make", [trustlets["same"], trustlets["sums"]])
    return trustlets


def kill_while_it_spins(spin, find_trustlet, rng):
    """Kills a process in the middle of its call."""
    readable, writable = os.pipe()
    if not (child := os.fork()):
        try:
            trustlet = find_trustlet()
            os.write(writable, b".")
            trustlet.invoke(spin)
        finally:
            os._exit(0)
    os.close(writable)
    assert os.read(readable, 1)
    os.close(readable)
    time.sleep(rng.uniform(0.01, 0.1))
    os.kill(child, signal.SIGKILL)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL


def with_a_zygote_of_its_own(app):
    return Monitor().create_zygote(IMAGES["mixed"]).create_trustlet(BUNDLES[app]["mixed"])


def one_round(number):
    (app, requests), rng = PLAN["rounds"][number], random.Random(number)
    trustlets, replies, spins = trustlets_of(app, zygotes), [], PLAN["spins"][number]
    for at, (name, request) in enumerate(requests):
        if at % PLAN["kill_every"] == 0:
            kill_while_it_spins(spins.pop(0), lambda: trustlets["mixed"], rng)
            rng.choice([trustlets["mixed"].rollback, trustlets["mixed"].park])()
            monitor.trim()  # while the other vCPU's requests run
        replies.append(trustlets[name].invoke(request))
    if number % PLAN["kill_owner_every"] == 0:
        kill_while_it_spins(spins.pop(0), lambda: with_a_zygote_of_its_own(app), rng)
    for trustlet in trustlets.values():
        trustlet.delete()
    return replies


with Monitor() as monitor:
    zygotes = {image: monitor.create_zygote(image) for image in set(IMAGES.values())}
    for app in range(len(BUNDLES)):
        trustlets_of(app, zygotes)  # so that the processes share the functions' snapshots
    with get_context("fork").Pool(os.cpu_count()) as pool:
        pickle.dump(pool.map(one_round, range(len(PLAN["rounds"])), 1), sys.stdout.buffer)
