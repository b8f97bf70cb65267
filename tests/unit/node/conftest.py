import pytest
import wallet.guest
from testkit.stand_ins.agent import TOKEN, running
from testkit.stand_ins.fake_device import FakeDevice, bundle, write_image
from testkit.stand_ins.unsigned import App
from wallet._client.remote import RemoteNode


@pytest.fixture
def device(monkeypatch):
    fake = FakeDevice()
    monkeypatch.setattr(wallet.guest, "Device", lambda: fake)
    return fake


@pytest.fixture
def monitor(device):
    with wallet.guest.Monitor() as opened:
        yield opened


@pytest.fixture
def image(tmp_path):
    """The path and the measurement of a zygote image of 100 chunks."""
    return tmp_path / "image", write_image(tmp_path / "image", chunks=100)


@pytest.fixture
def app(image):
    return App(1, image[1])


@pytest.fixture
def agent(monitor, tmp_path):
    with running(monitor, tmp_path) as served:
        yield served


@pytest.fixture
def remote(agent, image):
    """The operator's client of an agent that has the function f."""
    with RemoteNode(agent.url, TOKEN) as node:
        node.add_zygote(*image)
        node.add_function(bundle("f", image[1]))
        yield node
