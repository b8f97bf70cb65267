"""An app's life on a node: deploy, update, rotate and withdraw."""

import os
import re
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
from testkit.apps import WALLET, wallet
from testkit.functions.one_function import invoke, returning
from testkit.homes import own_home
from wallet import App, Client, Provider, StaleApp, Unavailable, VerificationError, _node
from wallet._system.home import home

WALK_THROUGH = Path(__file__).parents[2] / "docs/providers.md"


def test_an_app_is_updated_rotated_and_withdrawn(node, tmp_path):
    folder, keys = returning(tmp_path / "app", 1), tmp_path / "keys"
    on_node, current = [folder, "--node", node.url, "--keys", keys], folder / "wallet.app"
    assert wallet("deploy", *on_node).stdout == f"{current}\n"
    assert stat.S_IMODE(keys.stat().st_mode) == 0o600
    first = shutil.copy(current, tmp_path / "first.app")
    wallet("run", folder, "--name", node.name)  # which must leave the deployment alone
    assert invoke(node.url, current) == 1

    returning(folder, 2)
    wallet("deploy", *on_node)
    assert invoke(node.url, current) == 2
    assert invoke(node.url, first) == 1
    wallet("retire", *on_node)
    assert "get the current app file" in invoke(node.url, first, status=1)

    second = App.load(current)
    wallet("deploy", *on_node, "--rotate-key")
    third = App.load(current)
    assert third.id == second.id
    assert third._policy.app_key != second._policy.app_key
    with node.remote() as remote:
        old, new = (Client(remote, app, node.test_root).seal("f", 0) for app in (second, third))
        assert new.open(remote.invoke(new.data)).value == 2
        with pytest.raises(StaleApp):
            remote.invoke(old.data)
        bundle = Provider(folder, keys=keys).build().functions["f"]
        wallet("withdraw", *on_node)
        remote.add_function(bundle)  # as a guest would that kept it, so that the monitor decides
        with pytest.raises((VerificationError, Unavailable), match=r"bundle refused"):
            remote.invoke(new.data)


def test_two_apps_with_one_function_name_share_a_monitor(node, tmp_path):
    providers = [
        Provider(returning(tmp_path / name, name), test_root=node.test_root, keys=tmp_path / key)
        for name, key in (("a", "a.key"), ("b", "b.key"))
    ]
    with node.remote() as remote:
        a, b = (Client(remote, provider.deploy(remote), node.test_root) for provider in providers)
        assert [client.invoke("f", 0).value for client in (a, b, a)] == ["a", "b", "a"]
        with pytest.raises(VerificationError, match="another app"):
            a.invoke("f", 0).receipt.verify(
                App.load(providers[1].app_file), test_root=node.test_root
            )
        providers[0].withdraw(remote)
        assert b.invoke("f", 0).value == "b"
        providers[1].withdraw(remote)


def test_a_node_that_was_not_booted_here_needs_its_root_passed(node, tmp_path, monkeypatch):
    url, root = node.url, node.test_root
    own_home(tmp_path / "home", monkeypatch)
    folder = returning(tmp_path / "app", 1)
    assert "root" in wallet("deploy", folder, "--node", url, status=1).stderr
    assert not (folder / "wallet.app").exists()
    wallet("deploy", folder, "--node", url, "--test-root", root)
    assert "root" in invoke(url, folder / "wallet.app", status=1)
    wallet("withdraw", folder, "--node", url, "--test-root", root)


def test_the_commands_of_the_walk_through_work(node, tmp_path, monkeypatch):
    script = "".join(re.findall(r"(?ms)^```sh\n(.*?)^```", WALK_THROUGH.read_text()))
    # To save a boot, the shared node plays the one that the first and last commands manage.
    script = script.removeprefix("wallet up\n").removesuffix("wallet down\n")
    folder = node.folder
    own_home(tmp_path / "home", monkeypatch)
    for name in {node.name, _node.DEFAULT}:
        (home("nodes") / name).symlink_to(folder)
    path = f"{Path(WALLET).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-euxo", "pipefail", "-c", script],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count('{"greeting": "Hello, Ada!"}') == 2
    assert done.stdout.count('{"greeting": "Hello, Bo!"}') == 3
    assert '{"greeting": "Welcome, Ada!"}' in done.stdout
    assert "is the one in result.json" in done.stdout
