"""Uses `wallet.guest` as a program would, and watches the monitor's pages meanwhile."""

import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from wallet import Client, Provider, Unavailable, WalletError
from wallet.guest import Monitor

LIMITS_KEY = "/tmp/limits.key"


def pages_before_and_after_a_trim() -> tuple[int, int, int]:
    """The pages in use before it, and those in the pool and free after it."""
    with Monitor() as monitor:
        used = _used(monitor)
        monitor.trim()
        after = monitor.info()
        return used, after.pool_pages, after.free_pages


def life_of_a_zygote(built: str) -> dict:
    """What it notes at each step. The app in the folder `built` has the function `echo`."""
    provider = Provider(built)
    build = provider.build()
    with Monitor() as monitor:
        client = Client(monitor, provider.deploy(monitor, build=build, check_imports=False))
        seen = {"before": _held(monitor)}
        before = monitor.info()
        zygote = monitor.create_zygote(build.zygotes["echo"])
        after, start = monitor.info(), zygote._image.manifest.start_chunks
        seen["start"] = start, after.bytes_hashed - before.bytes_hashed >> 16
        seen["faults"] = after.faults - before.faults
        trustlets = [zygote.create_trustlet(build.functions["echo"]) for _ in range(2)]
        seen["values"] = []
        for trustlet in trustlets:
            request = client.seal("echo", {"echo": "hello"})
            seen["values"].append(request.open(trustlet.invoke(request.data)).value["echo"])
        seen["loaded"] = _held(monitor)
        zygote.delete()
        seen["deleted"] = _held(monitor)
        try:
            trustlets[0].invoke(request.data)
        except Unavailable as error:
            seen["error"] = str(error)

        with Monitor() as other:
            other.create_zygote(build.zygotes["echo"])
            seen["open"] = _held(monitor)
        seen["closed"] = _held(monitor)
    return seen


def grow_and_trim(built: str) -> tuple[int, int, int]:
    """In MiB: what a request of `work` adds to the pool, a trim returns, and Linux gains."""
    monitor, provider = Monitor(), Provider(built, keys=LIMITS_KEY)
    app = provider.deploy(monitor)
    monitor.trim()  # or the zygote's pages could be strewn over many blocks, and keep them all
    Client(monitor, app).invoke("work", {})
    monitor.trim()
    pool = monitor.info().pool_pages
    Client(monitor, app).invoke("work", {"hold": 72})
    grown, before = monitor.info().pool_pages - pool >> 8, _available()
    returned, gained = monitor.trim() >> 20, _available() - before
    # Linux hands out first what was freed last.
    assert not any(bytearray(32 << 20)[::4096])
    assert Client(monitor, app).invoke("work", {"hold": 16, "make": 1}).value == b"\0"
    provider.withdraw(monitor)
    return grown, returned, gained


def ignore_the_limit_on_requests(built: str) -> list[str]:
    """The errors of three calls of `work` that the scheduler begins at once. Empty ones first."""
    monitor, provider = Monitor(), Provider(built, keys=LIMITS_KEY)
    client, slots = Client(monitor, provider.deploy(monitor)), monitor.scheduler._slots
    client.invoke("work", {})
    slots.turn = lambda app, _limit, turn=slots.turn: turn(app, None)
    with ThreadPoolExecutor(3) as pool:
        calls = [pool.submit(client.invoke, "work", {"sleep": 6}) for _ in range(3)]
    provider.withdraw(monitor)
    return sorted(str(each.exception() or "") for each in calls)


def kill_a_caller(built: str) -> tuple[tuple, tuple]:
    """What the monitor holds before a process calls `work`, and once that has been killed."""
    monitor, provider = Monitor(), Provider(built, keys=LIMITS_KEY)
    before, (readable, writable) = (_used(monitor), monitor.info()[2:5]), os.pipe()
    if not (child := os.fork()):
        own = Monitor()
        client = Client(own, provider.deploy(own))
        client.invoke("work", {})
        os.write(writable, b"%d" % _used(monitor))
        client.invoke("work", {"hold": 24, "sleep": 100})
        os._exit(1)
    # The second request frees some of what the first has left.
    midway, deadline = int(os.read(readable, 20)) + (20 << 8), time.monotonic() + 90
    while _used(monitor) < midway:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    return before, (_used(monitor), monitor.info()[2:5])


def _used(monitor: Monitor) -> int:
    info = monitor.info()
    return info.pool_pages - info.free_pages


def _held(monitor: Monitor) -> tuple[int, int, int, int]:
    info = monitor.info()
    return info.pool_pages - info.free_pages, info.zygotes, info.functions, info.trustlets


def _available() -> int:
    """In MiB. MemAvailable leaves out the free pages that wait on each vCPU's own list."""
    kib = int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0])
    waiting = re.findall(r"count: +(\d+)", Path("/proc/zoneinfo").read_text())
    return kib + 4 * sum(map(int, waiting)) >> 10


def try_past_the_agent(requests: list[bytes], hellos: list[bytes]) -> list[str]:
    """What the monitor itself says to each, with the files `image` and `bundle`."""
    with Monitor() as monitor:
        trustlet = monitor.create_zygote("image").create_trustlet(Path("bundle").read_bytes())
        attempts = [(trustlet.invoke, each) for each in requests]
        answers = []
        for send, message in [*attempts, *((monitor.open_channel, each) for each in hellos)]:
            try:
                answers.append(f"accepted: {send(message)!r}")
            except WalletError as error:
                answers.append(f"{type(error).__name__}: {error}")
        return answers
