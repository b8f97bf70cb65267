"""Real client libraries in a trustlet, and a node that keeps its objects on a real S3 server."""

import hashlib
import io
import json
from pathlib import Path

import pytest
from testkit.apps import wallet, write
from testkit.stand_ins import loopback
from testkit.stand_ins.faulty_s3 import own_aws_settings
from wallet import _node
from wallet._client.client import Client
from wallet._network import HOST_NAME, Network, free_ports
from wallet._provider.provider import Provider
from wallet._sealed_store.objects import Objects
from wallet._sealed_store.tables import Tables
from wallet._storage.provider import open_store

REQUESTS = """
    import pathlib, ssl, requests

    def handler(event):
        pathlib.Path("/tmp/root.pem").write_text(event["root"])
        answer = requests.post(event["url"], json=[1, 2, 39], verify="/tmp/root.pem").json()
        try:
            requests.post(event["url"], json=[])
        except requests.exceptions.SSLError as error:
            answer["untrusted"] = str(error)
        return answer | {"authorities": len(ssl.create_default_context().get_ca_certs())}
"""
# With credentials and a region given, boto3 looks for neither at a metadata address.
BOTO3 = """
    import boto3, hashlib

    def handler(event):
        s3, bucket = boto3.client("s3", region_name="us-east-1", **event["client"]), event["bucket"]
        data = s3.get_object(Bucket=bucket, Key="in")["Body"].read()
        s3.put_object(Bucket=bucket, Key="out", Body=hashlib.sha256(data).hexdigest())
        return [entry["Key"] for entry in s3.list_objects_v2(Bucket=bucket)["Contents"]]
"""
NOTES = """
    import io, storage

    def handler(event):
        files = storage.storage.get_instance()
        if event:
            return files.upload_stream("b", "note", io.BytesIO(event), unique_name=False)
        return files.download_stream("b", "note")
"""
JAVASCRIPT = """
    const [files, tables] = [new (require('./storage').storage)(), new (require('nosql').nosql)()];
    const cart = ['cart', 'é'];

    exports.handler = async () => {
      await files.download('b', 'from/python', '/tmp/new/copy');
      await files.upload('b', 'from/node', '/tmp/new/copy', false)[1];
      await Promise.all([10, 2].map((n) => tables.insert('t', cart, ['n', n], { by: 'node' })));
      await tables.update('t', cart, ['n', 9], { seen: true });
      await tables.update('t', cart, ['n', 11], { seen: true });
      await tables.delete('t', cart, ['n', 2]);
      const fail = (key) => files.downloadStream('b', key).catch(String);
      return [await tables.query('t', cart), [await fail('changed'), await fail('missing')]];
    };
"""


@pytest.fixture
def port(node):
    return Network.parse(node.network).host_ports[0]


def run(node, folder, source, requirement, port, event):
    settings = f'version = 1\n[functions.f]\nnetwork = ["{HOST_NAME}:{port}"]\n'
    write(folder, {"function.py": source, "requirements.txt": requirement, "wallet.toml": settings})
    done = wallet("run", folder, "--name", node.name, "--input", json.dumps(event))
    return json.loads(done.stdout)


def test_requests_posts_over_https_and_checks_the_certificate(node, port, tmp_path):
    with loopback.https_server(HOST_NAME, port) as root:
        event = {"url": f"https://{HOST_NAME}:{port}/", "root": root}
        found = run(node, tmp_path / "app", REQUESTS, "requests", port, event)
    assert found["sum"] == 42
    assert found["agent"].startswith("python-requests/")
    assert "CERTIFICATE_VERIFY_FAILED" in found["untrusted"]
    assert found["authorities"] > 100


def test_boto3_reads_writes_and_lists_a_bucket(node, port, tmp_path):
    data = write(tmp_path, {"in": bytes(range(256)) * 4096}) / "in"
    with loopback.s3_server(tmp_path, port) as (s3, credentials):
        s3.fput_object(loopback.BUCKET, "in", str(data))
        client = {name.lower(): value for name, value in credentials.items()}
        client["endpoint_url"] = f"http://{HOST_NAME}:{port}"
        event = {"bucket": loopback.BUCKET, "client": client}
        assert run(node, tmp_path / "app", BOTO3, "boto3", port, event) == ["in", "out"]
        digest = s3.get_object(loopback.BUCKET, "out").read().decode()
    assert digest == hashlib.sha256(data.read_bytes()).hexdigest()


def test_node_js_shares_files_and_tables_with_python(node, tmp_path):
    settings = "version = 1\n[functions.f]\nstorage = true\n"
    folder = write(tmp_path / "app", {"function.js": JAVASCRIPT, "wallet.toml": settings})
    provider = Provider(folder, test_root=node.test_root, keys=tmp_path / "app.key")
    data, cart = bytes(range(256)) * 1000, ("cart", "é")
    with (
        node.remote() as remote,
        Client(remote, app := provider.deploy(remote), node.test_root) as client,
    ):
        store = open_store(provider.keys, node.storage)
        Objects(store).upload_stream("b", "changed", io.BytesIO(b"data"), unique_name=False)
        (changed,) = Path(node.storage, app.id).rglob("*.object")
        changed.write_bytes(changed.read_bytes()[:-1])
        Objects(store).upload_stream("b", "from/python", io.BytesIO(data), unique_name=False)
        Tables(store).insert("t", cart, ("n", 9), {"by": "python"})
        Tables(store).insert("t", cart, ("n", 11), {2024: 5})
        items, failures = client.invoke("f", None).value
    assert Objects(store).download_stream("b", "from/node") == data
    assert (
        items
        == Tables(store).query("t", cart)
        == [
            {"cart": "é", "n": 9, "by": "python", "seen": True},
            {"cart": "é", "n": 10, "by": "node"},
            {"cart": "é", "n": 11, 2024: 5, "seen": True},
        ]
    )
    assert failures[0].startswith("IntegrityError: the stored object 'b/changed' fails its check")
    assert failures[1] == "Error: the stored object 'b/missing' does not exist"


def test_an_object_on_s3_outlasts_its_node(tmp_path, monkeypatch):
    settings = "version = 1\n[functions.f]\nstorage = true\n"
    folder = write(tmp_path / "app", {"function.py": NOTES, "wallet.toml": settings})
    (port,) = free_ports(1)
    storage = f"http://127.0.0.1:{port}/{loopback.BUCKET}/prefix"

    def on_a_new_node(event):
        with _node.booted(_node.Settings(storage=storage)) as node, node.remote() as remote:
            app = Provider(folder, keys=tmp_path / "app.key").deploy(
                remote, test_root=node.test_root
            )
            with Client(remote, app, node.test_root) as client:
                return client.invoke("f", event).value

    with loopback.s3_server(tmp_path, port) as (s3, credentials):
        own_aws_settings(monkeypatch, tmp_path, **credentials)
        on_a_new_node(b"remember this")
        (entry,) = s3.list_objects(loopback.BUCKET, "prefix/", recursive=True)
        assert b"remember" not in s3.get_object(loopback.BUCKET, entry.object_name).read()
        assert on_a_new_node(None) == b"remember this"
