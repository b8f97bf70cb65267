"""Deploy tokens, quotas, and readiness for each app."""

import hashlib
import runpy
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import cbor2
import pytest
from click.testing import CliRunner
from testkit.stand_ins.agent import TOKEN, raw, running, wait_until
from testkit.stand_ins.fake_device import APP, answer, bundle, request, write_image
from wallet import Unavailable, VerificationError, WalletError
from wallet._agent import deployments, images
from wallet._cli import main
from wallet._client.remote import RemoteNode
from wallet._errors import Busy
from wallet._fleet.targets import Target
from wallet._formats import messages, records
from wallet._formats.api import Tenant
from wallet._node import shelf, tenants
from wallet.guest._device import Op, Status

# By its name, the shape of each record, which a Record does not keep.
with mock.patch.object(records, "Record", lambda _, /, **shapes: shapes):
    SHAPES = runpy.run_path(messages.__file__)


def filled(shape, **values):
    """A value of a record's `shape`: zeros, but for `values`."""
    if isinstance(shape, dict):
        return {key: values.get(key, filled(inner)) for key, inner in shape.items()}
    return [] if isinstance(shape, list) else bytes(shape) if isinstance(shape, int) else shape()


class App:
    """A provider's messages, with no signature, which the stand-in for the device accepts."""

    def __init__(self, number, zygote):
        self.signer, self.zygote = bytes([number]) * 97, zygote
        self.id = hashlib.sha384(self.signer).digest()

    def policy(self, names, secrets=()):
        [rule] = SHAPES["POLICY"]["functions"]
        rules = [filled(rule, name=n, zygote=self.zygote, secrets=n in secrets) for n in names]
        policy = self._record("POLICY", functions=rules)
        return self._signed(self._record("PROVISION", policy=policy))

    def withdrawal(self):
        return self._signed(self._record("WITHDRAWAL"))

    def bundle(self, name, size=0):
        return bundle(name, self.zygote, bytes(size), app=self.id)

    def _record(self, kind, **values):
        keys = filled(SHAPES[kind], signer=self.signer, version=7, **values)
        return getattr(messages, kind).encode(**keys)

    def _signed(self, record):
        return cbor2.dumps(cbor2.CBORTag(18, [b"", {}, record, b""]))


def tenant(name, **quota):
    return Tenant(name, hashlib.sha256(f"{name}'s".encode()).hexdigest(), **quota)


@pytest.fixture
def app(image):
    return App(1, image[1])


@pytest.fixture
def ada(agent, remote, monkeypatch):
    """A tenant's client, who has a neighbour."""
    remote.set_tenants(
        [tenant("ada", apps=2, functions=3, size=1 << 20, requests=1), tenant("bob")]
    )
    monkeypatch.setenv("WALLET_TOKEN", "ada's\n")
    with RemoteNode(agent.public_url) as node:
        yield node


def test_an_app_is_ready_once_it_has_its_policy_bundles_and_zygote(agent, tmp_path):
    app = App(1, write_image(tmp_path / "new"))
    with RemoteNode(agent.url) as node:
        for cause, step in (
            ("not deployed", lambda: node.load_policy(app.policy("fg"))),
            ("of f, g", lambda: node.add_function(app.bundle("f"))),
            ("of f, g", lambda: node.add_zygote(tmp_path / "new", app.zygote)),
            ("of g", lambda: node.add_function(app.bundle("g"))),
        ):
            with pytest.raises(Unavailable, match=cause):
                node.check_ready(app.id.hex())
            step()
        assert agent.http.get(f"/v1/apps/{app.id.hex()}/ready").json() == {"version": 7}
        node.load_policy(app.policy("fgh"))
        paths = (f"/v1/apps/{app.id.hex()}/ready{name}" for name in ("", "/f", "/h"))
        assert [agent.http.get(path).status_code for path in paths] == [503, 200, 503]
        node.load_policy(app.withdrawal())
        with pytest.raises(Unavailable, match="not deployed"):
            node.check_ready(app.id.hex())


def test_a_function_with_secrets_is_ready_only_with_the_io_trustlet(agent, remote, app):
    remote.load_policy(app.policy(["f", "g", messages.IO_FUNCTION], secrets=["f"]))
    paths = [f"/v1/apps/{app.id.hex()}/ready/{name}" for name in "fg"]
    for name in "fg":
        remote.add_function(app.bundle(name))
    assert [agent.http.get(path).status_code for path in paths] == [503, 200]
    remote.add_function(app.bundle(messages.IO_FUNCTION))
    assert agent.http.get(paths[0]).status_code == 200


def test_only_a_policy_that_the_monitor_accepts_drops_bundles(remote, device, app):
    for name in "fg":
        remote.add_function(app.bundle(name))
    device.script[Op.LOAD_POLICY] = [answer(Status.REFUSED, message="forged")]
    with pytest.raises(VerificationError, match="forged"):
        remote.load_policy(app.withdrawal())
    remote.load_policy(app.policy("f"))
    assert remote.invoke(request("f", b"x", app=app.id)) == b"x"
    with pytest.raises(Unavailable, match="not deployed"):
        remote.invoke(request("g", app=app.id))


def test_with_tenants_deploying_needs_a_token_and_calling_does_not(agent, ada, app):
    for url in (agent.url, agent.public_url):
        with RemoteNode(url, "eve's") as eve:
            with pytest.raises(WalletError, match="WALLET_TOKEN"):
                eve.load_policy(app.policy("f"))
            assert eve.invoke(request("f", b"x")) == b"x"
    assert (
        raw(agent.url, "GET /v1/status HTTP/1.1\nHost: localhost\nAuthorization: Bearer ada's")
        == 401
    )


def test_a_node_with_tenants_is_closed_before_it_knows_them(monitor, tmp_path, app):
    with running(monitor, tmp_path, closed=True) as agent:
        assert agent.http.post("/v1/policy", content=app.policy("f")).status_code == 401
        with RemoteNode(agent.url, TOKEN) as operator:
            operator.load_policy(app.policy("f"))


def test_a_tenant_cannot_touch_what_is_not_theirs(agent, ada, app, image):
    ada.load_policy(app.policy("f"))
    ada.add_function(app.bundle("f"))
    with RemoteNode(agent.url, "bob's") as bob:
        for message in (app.bundle("f", 1), bundle("f", image[1], b"the operator's")):
            with pytest.raises(WalletError, match="not one that bob deployed"):
                bob.add_function(message)
        with pytest.raises(WalletError, match="another tenant"):
            bob.load_policy(app.policy("f"))
        with pytest.raises(VerificationError, match="policy refused"):
            bob.load_policy(b"\0unreadable")
    with pytest.raises(WalletError, match="does not name g"):
        ada.add_function(app.bundle("g"))


def test_apps_and_functions_are_counted_and_an_update_replaces(ada, app, device):
    second, third = App(2, app.zygote), App(3, app.zygote)
    for message in (app.policy("fgh"), app.policy("fg"), second.policy("f")):
        ada.load_policy(message)
    device.calls.clear()
    with pytest.raises(WalletError, match="4 functions, and the quota of ada is 3"):
        ada.load_policy(second.policy("fg"))
    with pytest.raises(WalletError, match="3 apps"):
        ada.load_policy(third.withdrawal())
    assert not device.calls
    ada.load_policy(app.withdrawal())
    ada.load_policy(second.policy("fgh"))


def test_bundles_and_images_share_the_quota_of_size(agent, remote, ada, app, tmp_path):
    ada.load_policy(app.policy("fg"))
    for _ in range(2):
        ada.add_function(app.bundle("f", 700 << 10))
    used = remote.contents()["tenants"][0]["use"]["size"]
    ada.add_zygote(tmp_path / "a", write_image(tmp_path / "a", salt=1))
    assert remote.contents()["tenants"][0]["use"]["size"] == used + (256 << 10)
    with pytest.raises(WalletError, match="bytes of bundles and images"):
        ada.add_function(app.bundle("g", 100 << 10))
    for line in ("POST /v1/functions", f"PUT /v1/zygotes/{'0' * 96}"):
        head = f"{line} HTTP/1.1\nAuthorization: Bearer ada's\nContent-Length: {2 << 20}"
        assert raw(agent.public_url, head) == 403


def test_a_tenants_bundle_must_be_the_policys(ada, app):
    ada.load_policy(app.policy("f"))
    with pytest.raises(WalletError, match="another zygote or code for f"):
        ada.add_function(bundle("f", bytes(48), app=app.id))


def test_no_quota_gives_a_tenant_the_whole_store_of_bundles(agent, ada, app, monkeypatch):
    assert deployments.MAX_TENANT_BUNDLE_BYTES == 256 << 20
    monkeypatch.setattr(deployments, "MAX_TENANT_BUNDLE_BYTES", 3000)
    second = App(2, app.zygote)
    with RemoteNode(agent.url, "bob's") as bob:
        for each in (app, second):
            bob.load_policy(each.policy("f"))
        for size in (2000, 2001):  # which replaces the first
            bob.add_function(app.bundle("f", size))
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
    monitor.scheduler.keep_functions(APP, lambda _: False)
    old = weakref.ref(monitor.scheduler._runtimes[image[1]].image)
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
    ada.load_policy(app.policy("f"))
    ada.add_function(app.bundle("f"))
    release, theirs = threading.Event(), request("f", b"x", app=app.id)
    device.script[Op.INVOKE] = [lambda: release.wait(60) and None]
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(ada.invoke, theirs)
        wait_until(lambda: not device.script[Op.INVOKE])
        try:
            with pytest.raises(Busy, match="quota is 1 requests"):
                ada.invoke(theirs)
            assert remote.invoke(request("f", b"y")) == b"y"
        finally:
            release.set()
    assert first.result() == b"x"
    wait_until(lambda: not remote.contents()["running"])
    assert ada.invoke(theirs) == b"x"


def test_a_removed_tenant_is_served_no_more(remote, ada, app):
    ada.load_policy(app.policy("f"))
    ada.add_function(app.bundle("f"))
    remote.set_tenants([])
    with pytest.raises(Unavailable, match="not deployed"):
        ada.invoke(request("f", app=app.id))
    with pytest.raises(WalletError, match="WALLET_TOKEN"):
        ada.load_policy(app.policy("f"))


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
