"""Readable secrets, from the provider to the monitor's own protocol code."""

import pytest
from testkit.stand_ins.host_monitor import chip
from wallet import VerificationError, WalletError
from wallet._client.describing import describe
from wallet._client.following import widenings
from wallet._formats.policy import Rule
from wallet._formats.routing import Route

ZEROS = bytes(48)


def reading(value):
    return f'readable = true\nsecret = "{value}"'


def snapshot(node, app):
    """The guest's entry for the function `f` of that release, and what the monitor gives it."""
    [function], version, _ = node.catalog.stages(
        Route(app._policy.app, "f", policy=app._policy.digest)
    )
    handle = node._load(function.bundle, version)
    return function, handle, node.ask("readable", handle)


def test_a_new_value_keeps_the_app_file_and_discards_the_snapshots(service, nodes):
    node, app = nodes["default"], service.deploy("a", reading("old value"))
    old, stale, entries = snapshot(node, app)
    assert entries == [b"KEY=old value\0"]
    before = service.call(app).receipt.verify(app, test_root=chip().root).rosters

    second = service.deploy("b", reading("old value"))
    assert snapshot(node, app)[0] is old
    assert bytes(service.deploy("b", reading("new value"))) == bytes(second)
    new, _, entries = snapshot(node, app)
    assert new is not old and entries == [b"KEY=new value\0"]
    assert service.call(app).receipt.verify(app, test_root=chip().root).rosters > before
    assert not any(b"old value" in sent or b"new value" in sent for sent in node.provisions)

    node._handles[new] = stale  # as a hostile guest would
    with pytest.raises(VerificationError, match="another version of it"):
        service.call(app)


def test_a_trial_reads_the_new_value_while_the_old_one_serves(service, nodes):
    node, seen = nodes["default"], []
    first = service.deploy("a", reading("old value"))
    report = node.importer

    def importer(name):
        if name == "f":
            seen.append(node.ask("readable", node.handle(first._policy.app, "f")))
            seen.append(snapshot(node, first)[2])
        return report(name)

    node.importer = importer
    service.deploy("b", reading("new value"))
    assert seen == [[b"KEY=new value\0"], [b"KEY=old value\0"]]


def test_an_earlier_release_never_reads_a_value_that_is_meant_for_a_handle(service, nodes):
    first = service.deploy("a", reading("old value"))
    service.deploy("b", 'secret = "by handle only"')
    assert snapshot(nodes["default"], first)[2] == [b"KEY=old value\0"]


def test_a_restarted_node_gets_the_values_from_the_key_file(service, nodes):
    first = service.deploy("a", reading("a value"))
    nodes["b"].restart()
    service.deploy("b")
    assert snapshot(nodes["b"], first)[2] == [b"KEY=a value\0"]


def test_the_app_file_says_so_and_a_follower_is_asked(service):
    first, second = service.deploy("a"), service.deploy("a", reading("a value"))
    assert "readable  KEY: secrets whose values the function holds" in "".join(describe(second))
    assert "the readable secret KEY for f" in widenings(second, first)


def test_no_app_file_has_a_readable_secret_that_a_loader_reads():
    with pytest.raises(WalletError, match="a loader reads NODE_PATH"):
        Rule("f", ZEROS, ZEROS, readable=("NODE_PATH",))
