import pytest
import wallet.guest
from fake_device import FakeDevice, write_image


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
