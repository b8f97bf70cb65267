"""The places where a node can keep data: a folder, and a real S3 server."""

import os

import pytest
from testkit.stand_ins import loopback
from testkit.stand_ins.faulty_s3 import own_aws_settings
from wallet._network import free_ports
from wallet._storage import location


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    (port,) = free_ports(1)
    with loopback.s3_server(tmp_path_factory.mktemp("minio"), port) as (_, credentials):
        yield f"http://127.0.0.1:{port}/{loopback.BUCKET}", credentials


@pytest.fixture
def bucket(minio, monkeypatch, tmp_path):
    own_aws_settings(monkeypatch, tmp_path, **minio[1])
    return minio[0]


@pytest.fixture(params=["folder", "s3"])
def place(request, tmp_path):
    if request.param == "folder":
        return location.prepare(str(tmp_path / "storage"))
    return location.prepare(f"{request.getfixturevalue('bucket')}/{os.urandom(4).hex()}")
