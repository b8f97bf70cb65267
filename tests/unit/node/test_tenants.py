"""Deploy tokens, quotas, and readiness for each app."""

import hashlib
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from click.testing import CliRunner
from testkit.stand_ins.agent import TOKEN, raw, running, wait_until
from testkit.stand_ins.fake_device import APP, answer, bundle, record, request, write_image
from testkit.stand_ins.unsigned import App
from wallet import Unavailable, VerificationError, WalletError
from wallet._agent import deployments, images
from wallet._cli import main
from wallet._client.remote import RemoteNode
from wallet._errors import Busy
from wallet._fleet.targets import Target
from wallet._formats import api, crypto, messages
from wallet._formats.api import Tenant
from wallet._formats.policy import Rule
from wallet._node import shelf, tenants
from wallet._provider import provisioning
from wallet.guest import MAX_BUNDLE_BYTES
from wallet.guest._device import Op, Status


def tenant(name, **quota):
    return Tenant(name, hashlib.sha256(f"{name}'s".encode()).hexdigest(), **quota)


@pytest.fixture
def ada(agent, remote, monkeypatch):
    """A tenant's client, who has a neighbour."""
    remote.set_tenants(
        [tenant("ada", apps=2, functions=3, size=1 << 20, requests=1), tenant("bob")]
    )
    monkeypatch.setenv("WALLET_TOKEN", "ada's\n")
    with RemoteNode(agent.public_url) as node:
        yield node


def test_an_app_is_ready_once_it_serves_and_has_its_bundles_and_zygote(agent, tmp_path):
    app = App(1, write_image(tmp_path / "new"))
    first = app.release("fg")
    with RemoteNode(agent.url) as node:
        for cause, step in (
            ("not deployed", lambda: node.load_policy(first.provision())),
            ("not deployed", lambda: node.load_policy(app.roster(first))),
            ("of f, g", lambda: node.add_function(first.bundle("f"))),
            ("of f, g", lambda: node.add_zygote(tmp_path / "new", app.zygote)),
            ("of g", lambda: node.add_function(first.bundle("g"))),
        ):
            with pytest.raises(Unavailable, match=cause):
                node.check_ready(app.id.hex())
            step()
        node.load_policy((second := app.release("fgh")).provision())
        assert agent.http.get(f"/v1/apps/{app.id.hex()}/ready").json() == {"version": 7}
        node.load_policy(app.roster(second, first))
        paths = (f"/v1/apps/{app.id.hex()}/ready{name}" for name in ("", "/f", "/h"))
        assert [agent.http.get(path).status_code for path in paths] == [503, 200, 503]
        node.load_policy(app.roster())
        with pytest.raises(Unavailable, match="not deployed"):
            node.check_ready(app.id.hex())


def test_a_function_with_secrets_is_ready_only_with_the_io_trustlet(agent, remote, app):
    names = ["f", "g", messages.IO_FUNCTION]
    release = app.deploy(remote, names, only="fg", rules={"f": {"secrets": True}})
    paths = [f"/v1/apps/{app.id.hex()}/ready/{name}" for name in "fg"]
    assert [agent.http.get(path).status_code for path in paths] == [503, 200]
    remote.add_function(release.bundle(messages.IO_FUNCTION))
    assert agent.http.get(paths[0]).status_code == 200


def test_only_a_roster_that_the_monitor_accepts_drops_bundles(remote, device, app):
    first = app.deploy(remote, "fg")
    device.script[Op.LOAD_POLICY] = [answer(Status.REFUSED, message="forged")]
    with pytest.raises(VerificationError, match="forged"):
        remote.load_policy(app.roster())
    assert remote.invoke(first.request("g", b"x")) == b"x"
    second = app.deploy(remote, "f", only="")
    assert remote.invoke(second.request("f", b"x")) == b"x"
    with pytest.raises(Unavailable, match="not deployed"):
        remote.invoke(second.request("g"))
    assert "g" not in [function["name"] for function in remote.contents()["functions"]]


def test_with_tenants_deploying_needs_a_token_and_calling_does_not(agent, ada, app):
    for url in (agent.url, agent.public_url):
        with RemoteNode(url, "eve's") as eve:
            with pytest.raises(WalletError, match="WALLET_TOKEN"):
                eve.load_policy(app.release("f").provision())
            assert eve.invoke(request("f", b"x")) == b"x"
    assert (
        raw(agent.url, "GET /v1/status HTTP/1.1\nHost: localhost\nAuthorization: Bearer ada's")
        == 401
    )


def test_a_node_with_tenants_is_closed_before_it_knows_them(monitor, tmp_path, app):
    with running(monitor, tmp_path, closed=True) as agent:
        assert agent.http.post("/v1/policy", content=app.roster()).status_code == 401
        with RemoteNode(agent.url, TOKEN) as operator:
            operator.load_policy(app.release("f").provision())


def test_a_tenant_cannot_touch_what_is_not_theirs(agent, ada, app, image):
    release = app.deploy(ada, "f")
    with RemoteNode(agent.url, "bob's") as bob:
        for message in (release.bundle("f", 1), bundle("f", image[1], b"the operator's")):
            with pytest.raises(WalletError, match="not one that bob deployed"):
                bob.add_function(message)
        for message in (release.provision(), app.roster(release), app.roster()):
            with pytest.raises(WalletError, match="another tenant"):
                bob.load_policy(message)
        with pytest.raises(VerificationError, match="policy refused"):
            bob.load_policy(b"\0unreadable")
    with pytest.raises(WalletError, match="does not name g"):
        ada.add_function(app.release("g").bundle("g"))


def query(app):
    return messages.QUERY.encode(app=app, nonce=bytes(32))


PROVIDERS_ROUTES = {
    "holdings": lambda node, release: node.holdings(release.app.id),
    "records": lambda node, release: node.records(release.app.id, 0),
    "journal": lambda node, release: node.journal(query(release.app.id)),
    "app file": lambda node, release: node.add_app_file(release.app.id, release.file),
    "unstage": lambda node, release: node.unstage(release.app.id),
}


@pytest.mark.parametrize("owner", ["ada's", TOKEN])
@pytest.mark.parametrize("route", PROVIDERS_ROUTES)
def test_an_apps_routes_are_for_its_owner_and_the_operator(agent, ada, app, device, owner, route):
    use, release = PROVIDERS_ROUTES[route], app.release("f")
    with RemoteNode(agent.url, owner) as node:
        release.stage(node)
        device.calls.clear()
        for token, cause in (("bob's", "another tenant"), ("eve's", "needs a tenant's token")):
            with RemoteNode(agent.url, token) as other, pytest.raises(WalletError, match=cause):
                use(other, release)
        assert not device.calls
        node.load_policy(app.roster(release))
        assert node.invoke(release.request("f", b"still staged")) == b"still staged"
        with RemoteNode(agent.url, TOKEN) as operator:
            assert use(node, release) == use(operator, release)


def test_what_a_removed_tenant_has_left_is_no_other_tenants(agent, remote, ada, app, device):
    release = app.deploy(ada, "f")
    device.script[Op.INVOKE] = [answer(Status.DONE, record=record(0))]
    ada.invoke(release.request("f"))
    remote.set_tenants([tenant("bob")])
    with RemoteNode(agent.url, "bob's") as bob:
        for route in ("records", "journal"):
            with pytest.raises(Unavailable, match="not deployed"):
                PROVIDERS_ROUTES[route](bob, release)
        app.deploy(bob, "f")  # which takes the app's signer
        assert bob.records(app.id, 0) == [record(0)]


def test_a_tenant_cannot_unstage_a_bundle_that_waits_for_its_policy(ada):
    held = messages.HOLDINGS.decode(ada.holdings(APP), "holdings")
    assert not any(held[key] for key in ("roster", "app", "releases", "bundles"))
    with pytest.raises(Unavailable, match="not deployed"):
        ada.unstage(APP)
    assert ada.invoke(request("f", b"x")) == b"x"


def test_the_app_file_and_placing_need_no_token(agent, ada, app):
    release = app.deploy(ada, "fg", only="f")
    with RemoteNode(agent.public_url, "eve's") as eve:
        assert eve.app_file(app.id) == release.file
        assert [eve.place(app.id, release.digest, name) for name in "fg"] == [eve, None]


def test_apps_and_functions_are_counted_each_app_for_its_largest_release(ada, app, device):
    second, third = App(2, app.zygote), App(3, app.zygote)
    large = app.deploy(ada, "fgh")
    small = app.deploy(ada, "fg", large)
    with pytest.raises(WalletError, match="4 functions, and the quota of ada is 3"):
        second.deploy(ada, "f")
    ada.load_policy(app.roster(small))
    second.deploy(ada, "f")
    device.calls.clear()
    with pytest.raises(WalletError, match="4 functions, and the quota of ada is 3"):
        ada.load_policy(second.release("fg").provision())
    with pytest.raises(WalletError, match="3 apps"):
        ada.load_policy(third.roster())
    assert not device.calls
    ada.load_policy(app.roster())
    second.deploy(ada, "fgh")


def test_a_roster_passes_a_quota_that_has_shrunk(remote, ada, app):
    release = app.deploy(ada, "fg")
    remote.set_tenants([tenant("ada", apps=0, functions=0)])
    ada.load_policy(app.roster(release))
    ada.load_policy(app.roster())
    assert remote.contents()["tenants"][0]["use"]["functions"] == 0


def test_a_bundle_of_the_largest_archive_fits_a_default_quota(agent, remote, ada, app):
    name, key = "f" * 64, crypto.generate_key()
    release = app.release([name], app_key=crypto.public_bytes(key))
    rule = Rule(name, app.zygote, bytes(48))
    sealed = provisioning.bundle(app.id, key, rule, bytes(api.MAX_ARCHIVE))
    with RemoteNode(agent.public_url, "bob's") as bob:
        bob.load_policy(release.provision())
        bob.add_function(sealed)
    assert remote.contents()["tenants"][1]["use"]["size"] == len(sealed)
    head = "POST /v1/functions HTTP/1.1\nAuthorization: Bearer bob's\nExpect: 100-continue"
    sizes = (api.MAX_BUNDLE, api.MAX_BUNDLE + 1)
    assert [raw(agent.public_url, f"{head}\nContent-Length: {n}") for n in sizes] == [100, 413]


def test_bundles_and_images_share_the_quota_of_size(agent, remote, ada, app, tmp_path):
    ada.load_policy((release := app.release("fg")).provision())
    for _ in range(2):
        ada.add_function(release.bundle("f", 700 << 10))
    used = remote.contents()["tenants"][0]["use"]["size"]
    ada.add_zygote(tmp_path / "a", write_image(tmp_path / "a", salt=1))
    assert remote.contents()["tenants"][0]["use"]["size"] == used + (256 << 10)
    with pytest.raises(WalletError, match="bytes of bundles and images"):
        ada.add_function(release.bundle("g", 100 << 10))
    for line in ("POST /v1/functions", f"PUT /v1/zygotes/{'0' * 96}"):
        head = f"{line} HTTP/1.1\nAuthorization: Bearer ada's\nContent-Length: {2 << 20}"
        assert raw(agent.public_url, head) == 403


def test_the_bundles_of_all_releases_count_until_they_are_retired(remote, ada, app):
    first = app.deploy(ada, "f", only="")
    ada.add_function(first.bundle("f", 700 << 10))
    second = app.deploy(ada, "f", first, only="", rules={"f": {"function": b"2" * 48}})
    with pytest.raises(WalletError, match="bytes of bundles and images"):
        ada.add_function(second.bundle("f", 700 << 10))
    ada.load_policy(app.roster(second))
    ada.add_function(sealed := second.bundle("f", 700 << 10))
    assert remote.contents()["tenants"][0]["use"]["size"] == len(sealed)


@pytest.mark.parametrize("wrong", [{"zygote": bytes(48)}, {"code": b"2" * 48}, {"key": b"other"}])
def test_a_tenants_bundle_must_be_the_policys(ada, app, wrong):
    ada.load_policy(app.release("f").provision())
    with pytest.raises(WalletError, match="another zygote or code for f"):
        ada.add_function(bundle("f", **{"zygote": app.zygote, **wrong}, app=app.id))


def test_no_quota_gives_a_tenant_the_whole_store_of_bundles(agent, ada, app, monkeypatch):
    assert max(MAX_BUNDLE_BYTES // 2, api.MAX_BUNDLE) == deployments.MAX_TENANT_BUNDLE_BYTES
    monkeypatch.setattr(deployments, "MAX_TENANT_BUNDLE_BYTES", 3000)
    first, second = app.release("f"), App(2, app.zygote).release("f")
    with RemoteNode(agent.url, "bob's") as bob:
        for each in (first, second):
            bob.load_policy(each.provision())
        for size in (2000, 2001):  # which replaces the first
            bob.add_function(first.bundle("f", size))
        with pytest.raises(WalletError, match="a tenant's bundles take at most"):
            bob.add_function(second.bundle("f", 2000))


def test_unused_images_make_way_only_for_bytes_that_arrive(
    agent, ada, monitor, tmp_path, monkeypatch
):
    path, has = tmp_path / "new", monitor.scheduler.has_zygote
    ada.add_zygote(path, hers := write_image(path, salt=1))
    size = path.stat().st_size
    monkeypatch.setattr(images.Images, "_room", lambda _: 1000 if has(hers) else size)
    head = f"PUT /v1/zygotes/{'0' * 96} HTTP/1.1\nAuthorization: Bearer bob's\nExpect: 100-continue"
    for announced, status in ((2 * size, 503), (size, 100)):
        assert raw(agent.public_url, f"{head}\nContent-Length: {announced}") == status
        assert has(hers)
    with RemoteNode(agent.url, "bob's") as bob:
        bob.add_zygote(path, his := write_image(path, salt=2))
    assert has(his) and not has(hers)


def test_an_image_that_has_run_is_freed_and_one_on_the_shelf_is_not_counted(
    agent, remote, image, monitor, tmp_path, monkeypatch
):
    with shelf.LocalNode(agent.url, tmp_path) as local:
        local.add_zygote(path := tmp_path / "new", shelved := write_image(path, 200))
    remote.invoke(request("f"))
    monitor.unstage(APP)
    old = weakref.ref(monitor.scheduler._stocks[image[1]].image)
    monkeypatch.setattr(images.Images, "_room", lambda _: 0 if old() else 1 << 30)
    with pytest.raises(Unavailable, match="has room for 6:"):
        remote.add_zygote(path, write_image(path, 150))
    assert old()
    remote.add_zygote(path, write_image(path))
    assert not old() and monitor.scheduler.has_zygote(shelved)


def test_a_token_makes_a_tenant_of_the_operator(agent, ada, monkeypatch):
    local = mock.Mock(public_url=None, remote=lambda: RemoteNode(agent.url, TOKEN))
    monkeypatch.setattr(Target, "local", lambda _: local)
    monkeypatch.delenv("WALLET_TOKEN")
    with Target(agent.url, None).connect() as (remote, _):
        assert remote.status()
    monkeypatch.setenv("WALLET_TOKEN", "ada's")
    with Target(agent.url, None).connect() as (remote, _), pytest.raises(WalletError):
        remote.status()


def test_a_tenant_can_neither_spoil_nor_drop_an_image_that_another_needs(agent, ada, tmp_path):
    path = tmp_path / "shared"
    measurement = write_image(path, salt=1)
    (tmp_path / "spoilt").write_bytes(path.read_bytes()[:-1] + b"!")
    with pytest.raises(VerificationError, match="chunk 2"):
        ada.add_zygote(tmp_path / "spoilt", measurement)
    with RemoteNode(agent.url, "bob's") as bob:
        bob.add_zygote(path, measurement)
        for salt in range(2, 9):  # which fit only since her own unused ones make way
            ada.add_zygote(path, write_image(path, salt=salt))
        path.unlink()
        bob.add_zygote(path, measurement)


def test_one_tenants_load_leaves_room_for_others(remote, ada, app, device):
    hers = app.deploy(ada, "f")
    release, theirs = threading.Event(), hers.request("f", b"x")
    device.script[Op.INVOKE] = [lambda: release.wait(60) and None]
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(ada.invoke, theirs)
        wait_until(lambda: not device.script[Op.INVOKE])
        try:
            with pytest.raises(Busy, match="quota is 1 requests"):
                ada.invoke(theirs)
            with pytest.raises(Busy, match="quota is 1 requests"):
                ada.place(app.id, hers.digest, "f")
            assert remote.invoke(request("f", b"y")) == b"y"
        finally:
            release.set()
    assert first.result() == b"x"
    wait_until(lambda: not remote.contents()["running"])
    assert ada.invoke(theirs) == b"x"


def test_a_removed_tenant_is_served_no_more(remote, ada, app):
    hers = app.deploy(ada, "f")
    remote.set_tenants([])
    with pytest.raises(Unavailable, match="not deployed"):
        ada.invoke(hers.request("f"))
    with pytest.raises(WalletError, match="WALLET_TOKEN"):
        ada.load_policy(app.release("f").provision())


def test_the_commands_keep_quotas_and_no_token(tmp_path, monkeypatch):
    monkeypatch.setenv("WALLET_HOME", str(tmp_path))

    def wallet(line):
        return CliRunner().invoke(main, ["tenant", *line.split()], catch_exceptions=False)

    assert tenants.load() is None
    token = wallet("add ada --size 2G --requests 4").stdout.strip()
    assert tenants.load()["ada"].token_digest == hashlib.sha256(token.encode()).hexdigest()
    assert token not in (tmp_path / "tenants.json").read_text()
    assert wallet("list").stdout == "ada: 16 apps, 256 functions, 2048 MiB, 4 requests at once\n"
    assert "cannot name a tenant" in wallet("add a/b").stderr
    assert "no tenant named" in wallet("remove bob").stderr
    assert wallet("remove ada").exit_code == 0 and tenants.load() == {}
