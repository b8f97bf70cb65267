"""What a node keeps of an app's releases, and which of their processes they share."""

import pytest
from testkit.stand_ins.fake_device import call
from testkit.stand_ins.unsigned import App
from wallet import Unavailable
from wallet._errors import StaleApp
from wallet._formats.messages import HOLDINGS
from wallet._formats.routing import Route, route
from wallet.guest import _catalog
from wallet.guest._device import Op

NEW_F = {"f": {"function": b"2" * 48}}


@pytest.fixture
def node(monitor, image):
    monitor.add_zygote(*image)
    return monitor


def start(node, release, name="f"):
    with node.scheduler.serve(release.request(name)) as (_, how):
        return how


def held(node, app):
    keys = HOLDINGS.decode(node.holdings(app.id), "holdings")
    return keys["roster"], keys["app"], keys["releases"], set(keys["bundles"])


def ids(release, names):
    return {route(release.bundle(name)).bundle for name in names}


def stored(node, app):
    with node.scheduler.catalog() as catalog:
        return set(catalog.bundle_sizes(app.id))


def test_staging_changes_nothing_that_serves(node, app):
    first = app.deploy(node, "fg")
    start(node, first)
    before = held(node, app)
    assert before == (app.roster(first), first.file, [first.digest], ids(first, "fg"))
    (second := app.release("fg", rules=NEW_F)).stage(node)
    assert start(node, second) == "lukewarm"  # as a trial does
    assert (held(node, app), node.app_file(app.id)) == (before, first.file)
    assert start(node, first) == "warm"


def test_nothing_is_remembered_of_a_made_up_head(node, app):
    release = app.deploy(node, "f")
    with node.scheduler.catalog() as catalog:
        for name, position in [("f", 0), ("g", 0), ("f", 1), ("f", 2)]:
            catalog.stages(Route(app.id, name, policy=release.digest, position=position))
        assert list(catalog._apps[app.id].found) == [(release.digest, "f", 0)]


def test_the_switch_keeps_the_trial_s_snapshot_and_the_earlier_release(node, app):
    first = app.deploy(node, "fg")
    (second := app.release("fg", rules=NEW_F)).stage(node)
    for release in (first, second):
        start(node, release)
    node.load_policy(roster := app.roster(second, first))
    bundles = ids(first, "fg") | ids(second, "f")
    assert held(node, app) == (roster, second.file, [second.digest, first.digest], bundles)
    assert [start(node, release) for release in (first, second)] == ["warm", "warm"]
    node.load_policy(app.roster(first, second))
    assert node.app_file(app.id) == first.file


def test_each_release_runs_its_own_bundle_under_its_own_version(node, app, device):
    first = app.deploy(node, "f")
    second = app.deploy(node, "f", first, rules=NEW_F)
    for release in (second, first):
        start(node, release)
    made = [(version, bundle) for _, _, version, bundle in device.made(Op.CREATE_FUNCTION)]
    assert made == [(8, second.bundle("f")), (7, first.bundle("f"))]


def test_unstaging_drops_only_what_does_not_serve(node, app):
    first = app.deploy(node, "fg")
    (second := app.release("fg", rules=NEW_F)).stage(node)
    for name in "fg":
        start(node, second, name)
    node.unstage(app.id)
    assert (stored(node, app), node.info().functions) == (ids(first, "fg"), 1)
    assert [start(node, first, name) for name in "fg"] == ["lukewarm", "warm"]
    with pytest.raises(StaleApp):
        start(node, second)


def test_a_later_attempt_replaces_what_an_interrupted_one_has_staged(node, app):
    app.release("fg").stage(node)
    (second := app.release("h")).stage(node)
    assert stored(node, app) == ids(second, "h")


def test_an_older_roster_neither_activates_nor_drops_what_is_staged(node, app):
    first = app.deploy(node, "f")
    (second := app.release("f", rules=NEW_F)).stage(node)
    node.load_policy(app.roster(second, first, version=first.version))
    assert held(node, app)[2] == [first.digest]
    node.load_policy(app.roster(second, first))
    assert held(node, app)[2:] == ([second.digest, first.digest], stored(node, app))
    assert start(node, second) == "cold"


def test_an_unchanged_function_has_one_snapshot_until_its_last_release_goes(node, app):
    first = app.deploy(node, "fg")
    second = app.deploy(node, "fg", first, rules=NEW_F)
    assert [start(node, release, "g") for release in (first, second)] == ["cold", "warm"]
    assert [start(node, release) for release in (first, second)] == ["lukewarm", "lukewarm"]
    assert node.info().functions == 3
    node.load_policy(app.roster(second))
    assert (stored(node, app), node.info().functions) == (ids(second, "fg"), 2)
    assert start(node, second, "g") == "warm"
    node.load_policy(app.roster())
    assert (stored(node, app), node.info().functions) == (set(), 0)


@pytest.mark.parametrize(
    "change",
    [
        {"rules": {"f": {"memory": 1}}},
        {"rules": {"f": {"network": ["host.test:1"]}}},
        {"rules": {"f": {"storage": True}}},
        {"requests": 1},
        {"app_key": b"2" * 97},
    ],
    ids=str,
)
def test_the_same_code_under_other_limits_rights_or_keys_shares_no_snapshot(node, app, change):
    first = app.deploy(node, "f")
    second = app.deploy(node, "f", first, **change)
    assert [start(node, release) for release in (first, second)] == ["cold", "lukewarm"]


def test_a_request_that_runs_outlasts_its_release(node, app):
    first = app.deploy(node, "f")
    with node.scheduler.serve(first.request("f", b"x")) as (reply, _):
        app.deploy(node, "f", rules=NEW_F)
        assert (reply, node.info().functions) == (b"x", 1)
    node.scheduler.trim()
    assert node.info().functions == 0


def test_a_stale_request_is_refused_before_any_start(node, app, device):
    first = app.deploy(node, "f")
    app.deploy(node, "f")
    device.calls.clear()
    with pytest.raises(StaleApp, match="get the current app file"):
        start(node, first)
    with pytest.raises(StaleApp):
        node.place(app.id, first.digest, "f")
    assert not device.calls and not any(node.scheduler.describe()["starts"].values())


def test_a_call_is_placed_only_where_its_release_serves_with_every_stage(node, app):
    release = app.release("fg", chains={"fgf": "fgf"})
    with pytest.raises(Unavailable, match="not deployed"):
        node.place(app.id, release.digest, "f")
    release.stage(node, only="f")
    with pytest.raises(Unavailable, match="does not serve here yet"):
        node.place(app.id, release.digest, "f")
    node.load_policy(app.roster(release))
    places = [node.place(app.id, release.digest, name) for name in ("f", "g", "fgf", "other")]
    assert places == [node, None, None, None]
    node.add_function(release.bundle("g"))
    assert node.place(app.id, release.digest, "fgf") is node


def test_a_chain_that_lacks_a_stage_starts_only_as_a_one_shot_request(node, app, device):
    release = app.deploy(node, "fg", only="f", chains={"fg": "fg"})
    with pytest.raises(Unavailable, match="needs g"):
        node.invoke(call("fg", app=app.id, policy=release.digest))
    assert not device.handles
    assert start(node, release, "fg") == "cold"


def test_an_app_file_is_taken_only_for_a_release_here_and_given_only_once_it_serves(node, app):
    release = app.release("f")
    with pytest.raises(Unavailable, match="not on this node"):
        node.add_app_file(app.id, release.file)
    release.stage(node)
    with pytest.raises(Unavailable, match="not deployed"):
        node.app_file(app.id)
    node.load_policy(app.roster(release))
    assert node.app_file(app.id) == release.file
    node.load_policy(app.roster())
    with pytest.raises(Unavailable, match="not deployed"):
        node.app_file(app.id)


@pytest.mark.parametrize(("limit", "value"), [("MAX_BUNDLES", 2), ("MAX_BUNDLE_BYTES", 800)])
def test_a_full_store_keeps_the_old_release_and_has_room_once_that_goes(
    node, app, monkeypatch, limit, value
):
    monkeypatch.setattr(_catalog, limit, value)
    first = app.deploy(node, "fg")
    with pytest.raises(Unavailable, match="wallet retire"):
        app.deploy(node, "h", first)
    assert start(node, first) == "cold"
    node.load_policy(app.roster())
    assert start(node, app.deploy(node, "hi"), "i") == "lukewarm"


@pytest.mark.parametrize(
    ("sharing", "starts"),
    [
        ((False, False), ["cold", "cold"]),
        ((True, False), ["cold", "cold"]),
        ((False, True), ["cold", "cold"]),
        ((True, True), ["cold", "lukewarm"]),
    ],
)
def test_apps_share_a_started_zygote_only_if_both_say_so(node, image, device, sharing, starts):
    releases = [App(n, image[1]).deploy(node, "fg", share_zygote=sharing[n]) for n in (0, 1)]
    assert [start(node, release) for release in releases] == starts
    assert [start(node, release, "g") for release in releases] == ["lukewarm"] * 2
    parents = [zygote for _, zygote, *_ in device.made(Op.CREATE_FUNCTION)]
    assert parents[:2] == parents[2:] and len(set(parents)) == starts.count("cold")


def test_a_release_that_stops_sharing_gets_a_zygote_of_its_own(node, app):
    first = app.deploy(node, "f", share_zygote=True)
    second = app.deploy(node, "f", first)
    assert [start(node, release) for release in (first, second)] == ["cold", "cold"]


@pytest.mark.parametrize("shares", [False, True])
def test_an_app_s_own_zygote_goes_with_the_app(node, app, shares):
    start(node, app.deploy(node, "f", share_zygote=shares))
    node.scheduler.trim()
    assert node.info().zygotes == 1
    node.load_policy(app.roster())
    node.scheduler.trim()
    assert node.info().zygotes == shares
