import pytest
import wallet
from testkit.stand_ins.host_monitor import MONITOR, ZYGOTE, HostMonitor, Tenant, chip
from wallet._artifacts.built import BuiltApp, BuiltFunction, Zygote
from wallet._attestation import Tcb


@pytest.fixture(autouse=True)
def _own_home(monkeypatch, tmp_path):
    monkeypatch.setenv("WALLET_HOME", str(tmp_path / "home"))


@pytest.fixture
def host():
    with HostMonitor() as monitor:
        yield monitor


@pytest.fixture
def second_host():
    with HostMonitor() as monitor:
        yield monitor


@pytest.fixture
def zygote(tmp_path):
    """With a file, as a provider keeps the images of its releases."""
    (image := tmp_path / "image").write_bytes(b"an image")
    return Zygote(image, ZYGOTE)


@pytest.fixture
def built(zygote):
    function = BuiltFunction("score", zygote, b"", True, 1 << 20, 1.5, 100, 200)
    return BuiltApp({"score": function}, (MONITOR,), Tcb(), None)


@pytest.fixture
def provider(tmp_path):
    # Only now, as the tests of the client also run where a provider cannot.
    return wallet.Provider(tmp_path, test_root=chip().root, keys=tmp_path / "keys")


@pytest.fixture
def tenant():
    return Tenant()


@pytest.fixture
def client(host, tenant):
    return tenant.deploy(host)
