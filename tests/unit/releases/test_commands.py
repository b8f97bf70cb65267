"""The commands for callers, releases and records."""

import json
import stat

import pytest
from testkit.stand_ins.host_monitor import chip
from wallet import App, Caller, CallerRefused, Client, Provider, StaleApp, WalletError
from wallet._fleet import watch
from wallet._formats.messages import FAILED


def objects(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.fixture
def ada(service, tmp_path):
    service.deploy("first")
    service.command("caller", "add", "ada", "--output", tmp_path / "ada", "--function", "f")
    return tmp_path / "ada"


def test_a_new_caller_needs_no_deploy_and_calls_only_its_functions(
    service, nodes, ada, monkeypatch
):
    assert stat.S_IMODE(ada.stat().st_mode) == 0o600
    assert service.command("invoke", "g", "--input", "1").stdout == "1\n"
    listed = objects(service.command("caller", "list", "--json"))
    assert [(each["name"], each["functions"]) for each in listed] == [
        ("provider", None),
        ("ada", ["f"]),
    ]

    monkeypatch.setenv("WALLET_HOME", str(ada.parent / "the caller's machine"))
    assert "get a credential" in service.command("invoke", "f", status=1).stderr
    assert service.command("invoke", "f", "--caller", ada, "--input", "2").stdout == "2\n"
    assert "only for: f" in service.command("invoke", "g", "--caller", ada, status=1).stderr
    assert [caller for _, caller in nodes["default"].contexts[-2:]] == ["provider", "ada"]


@pytest.mark.parametrize(
    ("name", "output", "cause"),
    [
        ("ada", "new", "has a caller ada already"),
        ("provider", "new", "has a caller provider already"),
        ("bo", "ada", "exists already"),
        ("bo", "no/folder", "cannot write the credential"),
        ("bo\x1b[2J", "new", "is not 1 to 64"),
    ],
)
def test_a_caller_that_cannot_be_added_changes_nothing(service, ada, name, output, cause):
    before = ada.read_bytes(), service.provider.callers()
    done = service.command("caller", "add", name, "--output", ada.parent / output, status=1)
    assert cause in done.stderr
    assert (ada.read_bytes(), service.provider.callers()) == before
    assert not (ada.parent / "new").exists()


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text.strip(),
        lambda text: "Here it is:\n\n" + text.replace("\n", "\n   "),
        lambda text: text.replace("\n", " "),
    ],
)
def test_a_credential_survives_mail_and_editors(ada, change):
    (copy := ada.with_name("copy")).write_bytes(change(ada.read_text()).encode())
    assert bytes(Caller.load(copy)) == ada.read_bytes()


def test_a_damaged_or_doubled_credential_is_refused(ada):
    text = ada.read_text()
    for damaged in (text * 2, text[:-60], text[:200] + text[204:], "", text.replace("A", "B")):
        with pytest.raises(WalletError, match="credential refused"):
            Caller(damaged)
    with pytest.raises(WalletError, match="not one credential"):
        Caller.load("wallet.app")


def test_a_revocation_fails_unless_each_node_acknowledges_it(service, nodes, ada):
    app, lost = App.load("wallet.app"), nodes.pop("b")
    done = service.command("caller", "revoke", "ada", status=1)
    assert "not acknowledged by every node: b: no node b is up" in done.stderr
    with pytest.raises(CallerRefused, match="revoked"):
        service.call(app, caller=ada)

    # A guest that keeps the roster from its monitor has no answer to give but an old one.
    nodes["b"], acknowledgement = lost, lost.load_policy(lost.provisions[-1])
    lost.load_policy = lambda _: acknowledgement
    assert "another message" in service.command("caller", "revoke", "ada", status=1).stderr
    assert service.call(app, "b", caller=ada).value == 1
    del lost.load_policy
    assert "default, b" in service.command("caller", "revoke", "ada").stderr
    with pytest.raises(CallerRefused, match="revoked"):
        service.call(app, "b", caller=ada)
    assert "no caller 'adda'" in service.command("caller", "revoke", "adda", status=1).stderr


def test_a_token_goes_only_to_the_nodes_that_were_deployed_with_it(
    service, nodes, ada, monkeypatch
):
    monkeypatch.setenv("WALLET_TOKEN", "for b alone")
    service.deploy("first", to=["b"])
    nodes["default"].holdings = pytest.fail
    done = service.command("caller", "revoke", "ada", status=1)
    assert "default: it was not deployed with this WALLET_TOKEN" in done.stderr
    with pytest.raises(CallerRefused):
        service.call(App.load("wallet.app"), "b", caller=ada)


def test_a_node_that_is_gone_for_good_can_be_forgotten(service, nodes, ada):
    del nodes["b"]
    service.command("withdraw", "--node", "b", "--forget")
    service.command("caller", "revoke", "ada")
    assert "no record" in service.command("withdraw", "--node", "b", "--forget", status=1).stderr


def test_revoking_the_providers_own_credential_gives_it_another(service):
    stolen = service.deploy("first")
    service.command("caller", "revoke", "provider")
    with pytest.raises(CallerRefused, match="revoked"):
        service.call(stolen)
    assert service.call(App.load("wallet.app")).value == 1


def test_releases_are_listed_retired_and_rolled_back(service):
    first, second = service.deploy("first"), service.deploy("second")
    service.write("third")
    both = ["--node", "default", "--node", "b"]
    assert f"{second.version}, {first.version}" in service.command("deploy", *both).stderr
    current = App.load("wallet.app").version
    assert "current release" in service.command("retire", "--release", current, status=1).stderr
    assert "no release 1" in service.command("retire", "--release", 1, status=1).stderr
    assert (
        f"retired {first.version}" in service.command("retire", "--release", first.version).stderr
    )
    listed = objects(service.command("releases", "--json"))
    assert [(each["version"], each["state"], each["nodes"]) for each in listed] == [
        (current, "current", ["default", "b"]),
        (second.version, "serving", ["default", "b"]),
        (first.version, "retired", []),
    ]
    service.command("rollback", "--release", first.version, "--retire-earlier")
    assert App.load("wallet.app")._policy.rules == first._policy.rules
    with pytest.raises(StaleApp):
        service.call(second, "b")


def test_a_watch_restores_every_release_with_todays_secrets_and_revocations(
    service, nodes, ada, monkeypatch
):
    apps = [App.load("wallet.app"), service.deploy("second", 'secret = "old value"')]

    def steps():
        service.deploy("second", 'secret = "new value"')
        service.command("caller", "revoke", "ada")
        nodes["b"].restart()
        yield from range(3)
        assert [service.call(app, "b").value for app in apps] == [1, 1]
        with pytest.raises(CallerRefused, match="revoked"):
            service.call(apps[0], "b", caller=ada)
        with service.provider._estate() as estate:
            assert estate.keys.standing.lineup.secrets["KEY"]["value"] == "new value"
        service.deploy("third")
        yield

    script = steps()
    monkeypatch.setattr(watch.time, "sleep", lambda _: next(script))
    monkeypatch.setattr(watch, "_with_platform", lambda built, _: built)
    nodes["b"].check_ready = lambda _: None
    assert "this watch ends" in service.command("deploy", "--node", "b", "--watch").stderr
    assert next(script, "ended") == "ended"


def test_logs_and_usage_outlast_a_node_and_show_what_it_dropped(service, nodes, ada):
    node, app = nodes["default"], service.deploy("first", 'logs = "provider"')
    node.spent_ms = 7
    service.call(app, caller=ada), service.call(app, "b", caller=ada)
    node.handler = lambda _: (
        FAILED,
        b"KeyError\0the cause",
        b"\x1b[2J\nwallet: receipt   verified",
    )
    with Client(node, app, chip().root) as client, pytest.raises(WalletError) as raised:
        client.invoke("g", 1)
    shown = service.command("app", "logs", "--request", raised.value.id).stdout.splitlines()
    assert "provider  g  release" in shown[0]
    assert shown[1:] == [r"| \x1b[2J", "| wallet: receipt   verified", "| KeyError", "| the cause"]

    assert "no record" in service.command("app", "logs", "--request", "zzz", status=1).stderr
    node.restart()
    service.deploy("first", 'logs = "provider"')
    with pytest.raises(WalletError):
        service.call(app, caller=ada)
    node.records = lambda *_: []
    done = service.command("app", "usage", "--json")
    keys = ("caller", "function", "requests", "failed", "milliseconds")
    assert [tuple(each[key] for key in keys) for each in objects(done)] == [
        ("ada", "f", 2, 0, 7),
        ("provider", "g", 1, 1, 7),
    ]
    assert "MISSING: the records 0 to 0" in done.stderr


def test_an_app_file_is_shown_fetched_and_widened_only_with_consent(service, ada, tmp_path):
    first, mine = App.load("wallet.app"), ["--app", tmp_path / "mine.app"]
    service.command("app", "fetch", first.id, *mine)
    shown = service.command("app", "show", mine[1]).stdout
    for text in (
        first.id,
        first._policy.rules[0].function.hex(),
        first.monitors[0],
        "nobody reads",
    ):
        assert text in shown

    second = service.deploy("second")
    service.command("invoke", "f", *mine, "--caller", ada, "--follow")
    assert mine[1].read_bytes() == bytes(second)
    third = service.deploy("third", 'logs = "provider"', retire_earlier=True)
    refusal = service.command("invoke", "f", *mine, "--caller", ada, "--follow", status=1).stderr
    assert "logs that the provider reads" in refusal
    assert "--accept" in service.command("app", "fetch", *mine, status=1).stderr
    assert mine[1].read_bytes() == bytes(second)
    service.command("app", "fetch", *mine, "--accept")
    assert mine[1].read_bytes() == bytes(third)
    assert "THE PROVIDER reads" in service.command("app", "show", mine[1]).stdout
    service.command("invoke", "f", *mine, "--refuse-provider-logs", status=1)


def test_a_throwaway_app_leaves_nothing_at_home(service, nodes, tmp_path):
    provider = Provider(service.folder, test_root=chip().root, keys=tmp_path / "k", throwaway=True)
    assert service.call(provider.deploy(nodes["default"])).value == 1
    assert [file for file in (tmp_path / "home").rglob("*") if file.is_file()] == []
