"""A FastAPI app with a uv.lock, in a booted VM, on a real PostgreSQL that it verifies."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import uv
from testkit.apps import wallet, write
from wallet import App, Client, FunctionError
from wallet._lab.bench.backend import Authority
from wallet._network import HOST_NAME, Network

APP = Path(__file__).parents[1] / "fastapi_app"
SETTINGS = """
    version = 1
    logs = "caller"
    env = {{ STAGE = "prod" }}
    secrets.DATABASE_URL = {{ readable = true, hosts = ["{database}"] }}
    [functions]
    api = {{ handler = "orders_api/api.handler", secrets = ["DATABASE_URL"] }}
    report = {{ handler = "orders_api.report.handler", secrets = ["DATABASE_URL"] }}
"""
pytestmark = pytest.mark.timeout(1800)


@pytest.fixture
def postgres(node):
    """Its port, its authority's certificate, and a function that runs SQL as its owner."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    assert programs, "install Debian's postgresql, as `make test-slow` does"
    port, authority = Network.parse(node.network).host_ports[0], Authority()
    user = "nobody" if os.geteuid() == 0 else None  # it does not run as root

    def run(program, *arguments):
        subprocess.run([programs / program, *map(str, arguments)], user=user, cwd="/", check=True)

    with tempfile.TemporaryDirectory() as name:
        data, key = Path(name, "data"), Path(name, "server.pem")
        key.touch(0o600)
        key.write_bytes(authority.credentials(HOST_NAME))
        for path in (name, key) if user else ():
            shutil.chown(path, user)
        run("initdb", "-D", data, "-U", "owner", "--auth-local=trust", "--auth-host=scram-sha-256")
        options = f"-h 127.0.0.1 -p {port} -k {name} -l --ssl_cert_file={key} --ssl_key_file={key}"
        run("pg_ctl", "-D", data, "-l", data / "log", "-o", options, "start")
        try:
            psql = ("psql", "-h", name, "-p", port, "-U", "owner", "postgres", "-c")
            yield port, authority.pem, lambda sql: run(*psql, sql)
        finally:
            run("pg_ctl", "-D", data, "-m", "immediate", "stop")


def http(client, method, path, body=None):
    """As API Gateway would call it."""
    event = {
        "version": "2.0",
        "routeKey": "$default",
        "rawPath": path,
        "headers": {"content-type": "application/json"},
        "requestContext": {"http": {"method": method, "path": path, "sourceIp": "192.0.2.1"}},
        "body": json.dumps(body),
    }
    result = client.invoke("api", event)
    assert "repeats" not in result.logs
    return result.value["statusCode"], json.loads(result.value["body"])


def test_it_runs_unchanged_and_outlasts_a_new_password(node, postgres, tmp_path):
    port, root, sql = postgres
    sql("create role shop login password 'first'; create table orders (id serial, item text)")
    sql("grant all on orders, orders_id_seq to shop")
    folder = shutil.copytree(APP, tmp_path / "app")
    subprocess.run([uv.find_uv_bin(), "lock", "--python", sys.executable], cwd=folder, check=True)
    settings = SETTINGS.format(database=f"{HOST_NAME}:{port}")
    write(folder, {"wallet.toml": settings, "root.crt": root})
    on_node = [folder, "--node", node.url, "--keys", tmp_path / "app.key"]
    on_node += ["--test-root", node.test_root]

    def deploy(password):
        url = f"postgresql+psycopg://shop:{password}@{HOST_NAME}:{port}/postgres"
        url += "?sslmode=verify-full&sslrootcert=root.crt"
        said = wallet("deploy", *on_node, env=os.environ | {"DATABASE_URL": url}).stderr
        assert password + "@" not in said
        return said, (folder / "wallet.app").read_bytes()

    said, app_file = deploy("first")
    try:
        assert said.count(f"the import connects to {HOST_NAME}") == 1
        assert "readable  DATABASE_URL" in wallet("app", "show", folder / "wallet.app").stdout
        with Client(node.url, App.load(folder / "wallet.app"), node.test_root) as client:
            assert http(client, "POST", "/orders", {"item": "tea"}) == (201, {"id": 1})
            assert http(client, "GET", "/orders/1") == (200, {"item": "tea", "stage": "prod"})
            assert [http(client, "GET", f"/orders/{id}")[0] for id in (2, "x")] == [404, 422]
            counts, backends = zip(*(client.invoke("report", {}).value for _ in "12"), strict=True)
            assert counts == (1, 1) and len(set(backends)) == 2

            sql("alter role shop password 'second'")
            with pytest.raises(FunctionError, match="password authentication failed"):
                client.invoke("report", {})
            assert deploy("second")[1] == app_file
            assert http(client, "POST", "/orders", {"item": "jam"}) == (201, {"id": 2})
            assert client.invoke("report", {}).value[0] == 2
    finally:
        wallet("withdraw", *on_node)
