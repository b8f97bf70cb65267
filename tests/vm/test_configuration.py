"""Variables and a readable secret, from wallet.toml to a function that connects as it loads."""

from http.server import BaseHTTPRequestHandler

from testkit.apps import write
from wallet import Client, Provider
from wallet._lab.bench.backend import serving
from wallet._network import HOST_NAME, Network

SETTINGS = """
    version = 1
    env = {{ URL = "http://{server}/" }}
    secrets.PASSWORD = {{ readable = true }}
    [functions]
    reads = {{ handler = "reads.handler", secrets = ["PASSWORD"] }}
    fetches = {{ handler = "fetches.handler", network = ["{server}"] }}
"""
FILES = {
    "reads.py": """
        import os
        AT_IMPORT = os.environ["PASSWORD"]
        handler = lambda event: AT_IMPORT
    """,
    "fetches.py": """
        import os, urllib.request
        AT_IMPORT = urllib.request.urlopen(os.environ["URL"]).read().decode()
        handler = lambda event: [AT_IMPORT, os.environ.get("PASSWORD")]
    """,
}


def test_a_new_value_ends_the_snapshot_and_no_snapshot_holds_an_answer(
    node, tmp_path, monkeypatch, capsys
):
    port, asked = Network.parse(node.network).host_ports[0], []

    class Counting(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n%d" % len(asked))

    write(tmp_path, FILES | {"wallet.toml": SETTINGS.format(server=f"{HOST_NAME}:{port}")})
    provider = Provider(tmp_path, test_root=node.test_root, keys=tmp_path / "app.key")
    with node.remote() as remote, serving(Counting, port, None):
        monkeypatch.setenv("PASSWORD", "the first password")
        app = provider.deploy(remote)
        assert f"the import connects to {HOST_NAME}" in capsys.readouterr().err and not asked
        with Client(remote, app, node.test_root) as client:
            assert [client.invoke("fetches", 0).value for _ in "12"] == [["1", None], ["2", None]]
            before = client.invoke("reads", 0)
            monkeypatch.setenv("PASSWORD", "the second password")
            assert bytes(provider.deploy(remote)) == bytes(app)
            after = client.invoke("reads", 0)
        provider.withdraw(remote)
    assert (before.value, after.value) == ("the first password", "the second password")
    versions = [
        each.receipt.verify(app, test_root=node.test_root).rosters for each in (before, after)
    ]
    assert versions[0] < versions[1]
