"""The commands of docs/two-nodes.md on two real nodes, one of which is killed under load."""

import itertools
import os
import re
import shutil
import signal
import socketserver
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from testkit.apps import WALLET, wallet
from testkit.stand_ins.agent import serving
from testkit.waiting import SECONDS, eventually
from wallet import App, Client, OutcomeUnknown, Receipt, Unavailable, _node
from wallet._cluster import state
from wallet._formats.messages import EVIDENCE, PROOF

HERE = Path(__file__).parent
CHECKOUT = HERE.parents[1]
PAGE = (CHECKOUT / "docs/two-nodes.md").read_text()
TALLY_PORT = 7000
CALLERS = 3


def shell(script):
    done = subprocess.run(["bash", "-euxo", "pipefail", "-c", script], capture_output=True)
    print(said := (done.stdout + done.stderr).decode(), flush=True)
    assert done.returncode == 0
    return said


@contextmanager
def watching(command, log):
    with log.open("w") as file, subprocess.Popen(command, shell=True, stderr=file) as watch:
        try:
            eventually(lambda: "watching" in log.read_text() or watch.poll() is not None)
            assert watch.poll() is None
            yield
        finally:
            watch.terminate()
            print(log.read_text())


class Tally(socketserver.ThreadingTCPServer):
    """Counts the runs of tally/function.py, and holds each up while `go` is clear."""

    allow_reuse_address = daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", TALLY_PORT), None)
        self.runs, self.held, self.go = [], [], threading.Event()
        self.go.set()

    def finish_request(self, connection, _):
        self.runs.append(number := int(connection.makefile().readline()))
        if not self.go.is_set():
            self.held.append(number)
            self.go.wait()


class Load:
    """Callers that each send one number after another. Any error but these two fails the test."""

    def __init__(self, client):
        self.outcomes, self.stop = {}, threading.Event()
        self._client, self._numbers = client, itertools.count()

    def call(self):
        while not self.stop.is_set():
            number = next(self._numbers)
            try:
                assert self._client.invoke("tally", number).value == number * number
                self.outcomes[number] = "verified"
            except (Unavailable, OutcomeUnknown) as error:
                self.outcomes[number] = type(error).__name__

    def count(self, outcome):
        return list(self.outcomes.values()).count(outcome)


def monitors(receipt):
    """The keys of the monitors that signed it, which are new at each boot."""
    proofs = (PROOF.decode(part["proof"], "proof") for part in receipt._file["proofs"])
    return {EVIDENCE.decode(proof["evidence"], "evidence")["signing_key"] for proof in proofs}


def running_requests(node):
    with node.remote() as remote:
        return remote.contents(SECONDS)["running"]


def kill_under_load(client, kill):
    """Kills, with the command `kill`, a node that is in the middle of requests."""
    tally, load = Tally(), Load(client)
    with serving(tally), ThreadPoolExecutor(CALLERS) as threads:
        callers = [threads.submit(load.call) for _ in range(CALLERS)]

        def reach(condition):
            eventually(lambda: condition() or any(caller.done() for caller in callers))

        try:
            reach(lambda: load.count("verified") >= 2 * CALLERS)
            tally.go.clear()
            reach(lambda: len(tally.held) == CALLERS)
            victim = max(_node.running(), key=running_requests)
            cut_off, verified = running_requests(victim), load.count("verified")
            shell(kill.replace("default-1", victim.name))
            tally.go.set()
            reach(lambda: load.count("verified") >= verified + 4 * CALLERS)
        finally:
            tally.go.set()
            load.stop.set()
        for caller in callers:
            caller.result()

    print(f"{cut_off} were running on {victim.name}: {Counter(load.outcomes.values())}")
    assert [load.outcomes[number] for number in tally.held].count("OutcomeUnknown") == cut_off > 0
    allowed = {"verified": {1}, "Unavailable": {0}, "OutcomeUnknown": {0, 1}}
    assert [n for n, how in load.outcomes.items() if tally.runs.count(n) not in allowed[how]] == []


def test_the_walk_through_and_the_loss_of_a_node(tmp_path, monkeypatch):
    blocks = re.findall(r"(?ms)^```sh\n(.*?)^```", PAGE)
    _install, up, deploy, call, verify, watch, kill, call_again, down = blocks
    (tmp_path / "examples").symlink_to(CHECKOUT / "examples")
    shutil.copytree(HERE / "tally", tmp_path / "tally")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(WALLET).parent}:{os.environ['PATH']}")

    with ExitStack() as stack:
        stack.callback(wallet, "cluster", "down")
        ours = f"--host-port {TALLY_PORT} --patience {SECONDS}"
        said = shell(up.replace("cluster up", f"cluster up {ours}"))
        assert re.findall(r"(?m)^node .* (\S+)$", said) == ["default-1", "default-2"]
        cluster = state.require("default")
        root = cluster.test_root

        shell(deploy)
        said = shell(call)
        result = '{"words": 6, "commonest": {"to": 2, "be": 2}}'
        assert result in said and result in PAGE
        assert "2 linked receipts" in said
        assert "ran the chain analyse" in shell(verify)
        essay, first = App.load("essay/wallet.app"), monitors(Receipt.load("essay.receipt"))
        assert len(first) == 2

        # A release that the watch's own is to follow.
        wallet("deploy", "tally", "--cluster", "default")
        earlier = App.load("tally/wallet.app")
        with Path("tally/function.py").open("a") as source:
            print("# The next release.", file=source)

        logs = [tmp_path / "essay.log", tmp_path / "tally.log"]
        for log in logs:
            stack.enter_context(watching(f"exec {watch.replace('essay', log.stem)}", log))
        tally = App.load("tally/wallet.app")
        pids = {node.pid for node in _node.running()}
        kill_under_load(stack.enter_context(Client([cluster.url], tally, root)), kill)
        assert '{"words": 3, "commonest": {"words": 3}}' in shell(call_again)

        [new] = eventually(lambda: [node for node in _node.running() if node.pid not in pids])
        eventually(lambda: all(f" to {new.url} as app" in log.read_text() for log in logs))
        with Client(new.url, essay, root) as channel:
            receipt = channel.invoke("analyse", "new").receipt
        with serving(Tally()):
            for app in (tally, earlier):
                with Client(new.url, app, root) as channel:
                    assert channel.invoke("tally", 3).value == 9
        assert earlier.version < tally.version
        assert len(second := monitors(receipt) - first) == 1

        # A VM ends with its replica, however that ends. The new node is then the only one left.
        [old] = [node for node in _node.running() if node.name != new.name]
        replica = re.findall(r"PPid:\s*(\d+)", Path(f"/proc/{old.pid}/status").read_text())[0]
        os.kill(int(replica), signal.SIGKILL)
        eventually(lambda: _node.find(old.name) != old)
        with Client([cluster.url], essay, root) as client:
            served = eventually(lambda: attempt(client))
        assert monitors(served.receipt) == second

        shell(down)
        eventually(lambda: not _node.running())


def attempt(client):
    try:
        return client.invoke("analyse", "again")
    except (Unavailable, OutcomeUnknown):
        return None
