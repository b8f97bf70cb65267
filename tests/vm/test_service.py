"""A provider's service on a node: two customers call it all the time, while its releases change."""

import json
import shutil
import signal
import subprocess
import threading
from contextlib import ExitStack, contextmanager

import pytest
from testkit.apps import WALLET, wallet, write
from testkit.stand_ins.agent import wait_until
from wallet import App, CallerRefused, Client, StaleApp, WalletError

CONFIG = 'version = 1\n[functions.score]\npath = "function.py"\n'
SOURCE = """
{prologue}
def handler(event, context):
    return {{"model": {model!r}, "caller": context.caller, "event": event}}
"""


class Customer(threading.Thread):
    """Calls until it is stopped, and keeps each result or error."""

    def __init__(self, client):
        super().__init__()
        self.client, self.outcomes, self.stopping = client, [], threading.Event()

    def run(self):
        while not self.stopping.wait(0.05):
            try:
                self.outcomes.append(self.client.invoke("score", len(self.outcomes)))
            except WalletError as error:
                self.outcomes.append(error)

    def next(self):
        """The outcome of a call that starts after now."""
        wanted = len(self.outcomes) + 2
        wait_until(lambda: len(self.outcomes) >= wanted, 120)
        return self.outcomes[-1]

    def model(self):
        return self.next().value["model"]


@contextmanager
def calling(node, app_file, credential, **options):
    app = App.load(app_file)
    with Client(node.url, app, node.test_root, caller=credential, **options) as client:
        customer = Customer(client)
        customer.start()
        try:
            yield customer
        finally:
            customer.stopping.set()
            customer.join()


def release(folder, model, prologue=""):
    source = SOURCE.format(model=model, prologue=prologue)
    return write(folder, {"function.py": source, "wallet.toml": CONFIG})


def interrupt(arguments, how):
    """Ends a deploy once the node has the release, and is importing it."""
    # A shell's background job inherits an ignored SIGINT.
    command = ["env", "--default-signal=INT", WALLET, "deploy", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as deploy:
        assert any("importing score" in line for line in deploy.stderr)
        deploy.send_signal(how)
        assert deploy.wait() != 0


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_two_customers_go_through_releases_and_a_revocation(node, tmp_path):
    folder = release(tmp_path / "app", "first")
    keys, app_file = ["--keys", tmp_path / "app.key"], folder / "wallet.app"
    on_node = [folder, "--node", node.url, *keys]
    wallet("deploy", *on_node)
    first = shutil.copy(app_file, tmp_path / "first.app")
    for name in ("ada", "bo"):
        wallet("caller", "add", name, folder, "--output", tmp_path / name, *keys)

    with ExitStack() as stack:
        stack.callback(wallet, "withdraw", *on_node)
        pinned = stack.enter_context(calling(node, first, tmp_path / "ada"))
        follower = stack.enter_context(calling(node, first, tmp_path / "bo", follow=True))
        assert (pinned.model(), follower.model()) == ("first", "first")

        release(folder, "second")
        assert str(App.load(first).version) in wallet("deploy", *on_node).stderr
        follower.client.refresh()
        assert (pinned.model(), follower.model()) == ("first", "second")
        second = app_file.read_bytes()

        release(folder, "broken", "import no_such_model")
        assert "No module named 'no_such_model'" in wallet("deploy", *on_node, status=1).stderr
        for how in (signal.SIGINT, signal.SIGKILL):
            release(folder, f"interrupted by {how}", "import time; time.sleep(4)")
            interrupt([*on_node, "--retire-earlier"], how)
        assert app_file.read_bytes() == second == bytes(follower.client.refresh())
        assert (pinned.model(), follower.model()) == ("first", "second")

        wallet("rollback", *on_node)
        assert follower.client.refresh().version > App(second).version
        assert (pinned.model(), follower.model()) == ("first", "first")
        states = [each["state"] for each in lines(wallet("releases", *on_node, "--json"))]
        assert states == ["current", "serving", "serving"]

        served = len(pinned.outcomes)
        wallet("caller", "revoke", "ada", folder, *keys)
        assert isinstance(pinned.next(), CallerRefused)
        pinned.stopping.set()
        pinned.join()

        # The follower finds out from a refusal, and sends that call again.
        release(folder, "third")
        wallet("deploy", *on_node, "--retire-earlier")
        assert follower.model() == "third"
        stale = Client(node.url, App.load(first), node.test_root, caller=tmp_path / "bo")
        with stale, pytest.raises(StaleApp):
            stale.invoke("score", 0)
        follower.stopping.set()
        follower.join()
        usage = wallet("app", "usage", *on_node, "--json")

    refused = [each for each in pinned.outcomes if isinstance(each, WalletError)]
    results = {"ada": pinned.outcomes[: -len(refused)], "bo": follower.outcomes}
    assert len(results["ada"]) >= served
    assert all("revoked" in str(error) for error in refused)
    for name, outcomes in results.items():
        assert [each for each in outcomes if isinstance(each, WalletError)] == []
        said = [(each.value["caller"], each.value["event"]) for each in outcomes]
        assert said == [(name, number) for number in range(len(outcomes))]
    receipt = results["bo"][-1].receipt
    assert receipt.verify(App.load(app_file), test_root=node.test_root).caller == "bo"
    # Each call ran once, and no record is missing.
    counted = {each["caller"]: each["requests"] for each in lines(usage)}
    assert counted == {name: len(outcomes) for name, outcomes in results.items()}
    assert "MISSING" not in usage.stderr
