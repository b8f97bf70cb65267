"""The prebuilt app that commit 06ebe3b wrote."""

import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def old(tmp_path):
    with tarfile.open(Path(__file__).parents[2] / "released/prebuilt.tar.gz") as released:
        released.extractall(tmp_path / "my app", filter="data")
    return tmp_path / "my app"
