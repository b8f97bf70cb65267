"""What a private app keeps from its callers, from its provider and from a hostile guest."""

import json
import secrets
from contextlib import contextmanager

import pytest
from testkit.apps import wallet, write
from testkit.calls import channel_of
from testkit.guest import library
from testkit.machines.hostile_host import find, readers
from testkit.machines.in_guest import call
from wallet import App, Client, FunctionError, Provider
from wallet._client.caller import certify
from wallet._client.channel import Channel
from wallet._client.request import Draft
from wallet._formats import crypto

MARKERS = {kind: f"{kind}-{secrets.token_hex(12)}" for kind in ("source", "import", "log", "error")}
CONFIG = """
version = 1
{settings}
[functions.first]
path = "function.py"
entry = false
[functions.score]
path = "function.py"
[chains.both]
stages = ["first", "score"]
"""
SOURCE = """
import wallet
print({import!r})
class Overdrawn(wallet.CallerError): pass
def handler(event, context):
    print({log!r})
    if event == "raise" and context.function_name == "score":
        raise KeyError({error!r})  # {source}
    if event == "refuse":
        raise Overdrawn("top up first")
    return event
""".format_map(MARKERS)


class Tapped:
    """A node that keeps all that passes through it, as its guest can."""

    def __init__(self, node):
        self._node, self.sent, self.seen = node, [], []

    def __getattr__(self, name):
        def method(*arguments):
            self.sent.append((name, arguments))
            self.seen.append(answer := getattr(self._node, name)(*arguments))
            return answer

        return self._node.url if name == "url" else method


@contextmanager
def deployed(node, tmp_path, settings=""):
    files = {"function.py": SOURCE, "wallet.toml": CONFIG.format(settings=settings)}
    provider = Provider(
        write(tmp_path / "app", files), test_root=node.test_root, keys=tmp_path / "k"
    )
    with node.remote() as remote:
        tapped = Tapped(remote)
        provider.deploy(tapped)
        app, caller = App.load(provider.app_file), provider.add_caller("ada")
        with Client(tapped, app, node.test_root, caller=caller) as client:
            yield provider, tapped, client
        provider.withdraw(remote)


def shown(text):
    return {kind for kind, marker in MARKERS.items() if marker in text}


def failure(client, name, event):
    with pytest.raises(FunctionError) as raised:
        client.invoke(name, event)
    return raised.value


@pytest.mark.parametrize("logs", [None, "provider", "caller"])
def test_only_the_reader_that_the_policy_names_gets_logs_and_errors(node, tmp_path, logs):
    with deployed(node, tmp_path, f'logs = "{logs}"' if logs else "") as (provider, _, client):
        result = client.invoke("both", "fine")
        errors = [failure(client, name, "raise") for name in ("score", "both")]
        told = failure(client, "score", "refuse")
        on_node = [tmp_path / "app", "--node", node.url, "--keys", provider.keys]
        printed = wallet("app", "logs", *on_node, "--json").stdout

    assert shown(result.logs) == ({"import", "log"} if logs == "caller" else set())
    for error in errors:
        assert error.type == "KeyError"
        assert shown(f"{error} {error.logs}") == (set(MARKERS) if logs == "caller" else set())
    assert (told.type, told.detail) == ("Overdrawn", "top up first")
    assert shown(printed) == (set(MARKERS) if logs == "provider" else set())
    assert ("top up" in printed) == (logs == "provider")
    records = [json.loads(line) for line in printed.splitlines()]
    assert [(r["number"], r["request"], r["function"], r["status"]) for r in records] == [
        (0, result.id, "both", "ok"),
        (1, errors[0].id, "score", "failed"),
        (2, errors[1].id, "both", "failed"),
        (3, told.id, "score", "failed"),
    ]
    assert {(r["caller"], r["release"]) for r in records} == {("ada", client.app.version)}


def test_a_hostile_guest_gets_no_call_accepted_and_sees_no_marker(node, tmp_path):
    with deployed(node, tmp_path, 'logs = "provider"') as (provider, tapped, client):
        failure(client, "score", "raise")
        one_shot = client.seal("score", "raise")
        with pytest.raises(FunctionError):
            one_shot.open(tapped.invoke(one_shot.data))
        last = {name: arguments[0] for name, arguments in tapped.sent if arguments}
        call_data = [arguments[0] for name, arguments in tapped.sent if name == "invoke"][-2]

        # All that it can make by itself: no credential, its own, and a caller's certificate.
        policy, appraiser = client.app._policy, client._pinned[1].appraiser
        draft = Draft(policy, policy.plan("score"), "raise", None)
        own = certify(crypto.generate_key(), "ada")
        borrowed = certify(crypto.generate_key(), "ada")
        borrowed._certificate = provider.add_caller("bo")._certificate
        made = [draft.one_shot(appraiser, caller).data for caller in (None, own, borrowed)]
        hellos = []
        for caller in (None, own, borrowed):
            with pytest.raises(Exception, match="caller refused"):
                Channel(tapped, appraiser.attest(), policy.app, caller)
            hellos.append(tapped.sent[-1][1][0])

        built = provider.build()
        folder = write(tmp_path / "loot", {"bundle": built.functions["score"]})
        (folder / "image").hardlink_to(built.zygotes["score"])
        requests = [call_data, one_shot.data, *made]
        answers = call(node, library.try_past_the_agent, requests, hellos, copy=folder)
        assert [answer.partition(":")[0] for answer in answers] == [
            *["Replayed"] * 2,
            *["CallerRefused"] * 6,
        ]
        # A replayed hello opens a channel, whose secret only the caller's own key unwraps.
        assert channel_of(client).secret not in tapped.open_channel(last["open_channel"])

        with provider.manage(tapped) as managed:
            records = list(managed.journal().records())
        assert [shown(each.error + each.logs) for each in records] == [set(MARKERS)] * 2
        assert shown(repr([tapped.sent, tapped.seen, answers])) == set()
        for kind, marker in MARKERS.items():
            places = find(node, marker.encode())
            assert places or kind != "source"
            assert not any(readers(node, address) for address in places)
