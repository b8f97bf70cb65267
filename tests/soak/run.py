"""`make soak`: mixed requests on two vCPUs. Every reply must be right, and no page be lost."""

import ast
import os
import random
import shutil
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import in_guest
import pytest
from apps import wallet
from soak import mix
from wallet import Client, Provider

HERE = Path(__file__).parent
REQUESTS = int(os.environ.get("SOAK_REQUESTS", 100_000))
SEED = int(os.environ.get("SOAK_SEED", 0))
PAGES = """
    from wallet.guest import Monitor
    with Monitor() as monitor:
        before = monitor.info()
        monitor.trim()
        after = monitor.info()
        print((before.pool_pages - before.free_pages, after.pool_pages, after.free_pages))
"""


def over_http(node, folder, count):
    provider = Provider(folder, test_root=node.test_root, keys=folder.parent / "host.key")
    with Client(node.url, provider.deploy(node.url), node.test_root) as client:
        done = mix.call(client, random.Random(SEED), count)
    provider.withdraw(node.url)
    return done


@pytest.mark.timeout(4 * 3600)
def test_soak(node, tmp_path):
    copy, source = tmp_path / "copy", shutil.copytree(HERE / "app", tmp_path / "app")
    shutil.copytree(HERE, copy, ignore=shutil.ignore_patterns("app", "run.py"))
    wallet("build", source, "--output", copy / "built")
    with node.remote() as remote:
        remote.evict("zygotes")
    pages, began = in_guest.python(node, PAGES), time.monotonic()

    with ThreadPoolExecutor(1) as pool:
        outside = pool.submit(over_http, node, source, REQUESTS // 100)
        command = ["python3", "guest.py", str(REQUESTS - REQUESTS // 100), str(SEED)]
        inside = node.run(command, copy)
        assert inside.returncode == 0, inside.stderr.decode()
        done = Counter(ast.literal_eval(inside.stdout.decode())) + outside.result()

    with node.remote() as remote:
        remote.evict("zygotes")
    print(f"\n{done.total()} requests in {time.monotonic() - began:.0f} s: {dict(done)}")
    print(f"pages in use, in the pool and free: {pages} before")
    assert sum(done[kind] for kind in mix.KINDS) == REQUESTS
    assert in_guest.python(node, PAGES) == pages
