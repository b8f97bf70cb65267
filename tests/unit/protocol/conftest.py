import pytest
from testkit.stand_ins.host_monitor import HostMonitor, Tenant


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
def tenant():
    return Tenant()


@pytest.fixture
def client(host, tenant):
    return tenant.deploy(host)
