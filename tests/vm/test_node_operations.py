"""One node as docs/operating.md runs it: public, with a tenant and a registry, until SIGTERM."""

import os
import re
import signal
import subprocess
from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import pytest
from testkit.apps import WALLET, wallet, write
from testkit.homes import own_home
from testkit.stand_ins.agent import wait_until
from testkit.stand_ins.loopback import static_server
from wallet import Client, Provider, Unavailable, VerificationError, _node
from wallet._client.remote import RemoteNode
from wallet._formats.api import END_OF_ACTIVATION
from wallet._network import free_ports

NAP = "import time\ndef handler(seconds):\n    time.sleep(seconds)\n    return seconds\n"


def test_a_service_from_its_boot_to_its_drain(tmp_path, monkeypatch):
    own_home(tmp_path / "a, home", monkeypatch)
    config = 'version = 1\n[functions.nap]\npath = "nap.py"\n'
    folder = write(tmp_path / "app", {"nap.py": NAP, "wallet.toml": config})
    registry, [port] = tmp_path / "registry", free_ports(1)
    url, as_ada = f"http://127.0.0.1:{port}", dict(os.environ)

    with ExitStack() as stack:
        options = ["--foreground", "--public", "--cpus=1", "--memory=2G", "--grace=300"]
        options += ["--registry", stack.enter_context(static_server(registry))]
        service = subprocess.Popen(
            [WALLET, "up", *options], env={**os.environ, "PORT": str(port)}, stdout=subprocess.PIPE
        )
        stack.enter_context(service)
        stack.callback(service.kill)
        assert service.stdout.readline().decode() == f"{url}\n"
        node, http = _node.require(), httpx.Client(base_url=url, trust_env=False, timeout=300)
        stack.enter_context(http)

        deploy = ["deploy", folder, "--node", url, "--registry", registry]
        assert "WALLET_TOKEN" in wallet(*deploy, status=1).stderr
        as_ada["WALLET_TOKEN"] = wallet("tenant", "add", "ada").stdout
        # Untried, so that the node has not pulled the image yet.
        with RemoteNode(url, as_ada["WALLET_TOKEN"].strip()) as remote:
            app = Provider(folder).deploy(remote, test_root=node.test_root, check_imports=False)
        assert http.get(f"/v1/apps/{app.id}/ready").json() == {"version": app.version}
        client = stack.enter_context(Client(url, app, node.test_root))

        [image] = registry.iterdir()
        os.truncate(image, image.stat().st_size - 1)
        with pytest.raises(VerificationError, match=r"registry's copy .* is bad"):
            client.invoke("nap", 0)
        assert "published" in wallet("build", folder, "--registry", registry).stderr

        def is_served():
            with suppress(VerificationError):  # the node remembers a failed pull for a while
                return client.invoke("nap", 0).value == 0

        wait_until(is_served, 900)
        assert "uploading" not in wallet(*deploy, env=as_ada).stderr

        request = client.seal("nap", 0)
        event = {"ce-specversion": "1.0", "ce-id": "7", "ce-source": "/test", "ce-type": "nap"}
        reply = http.post("/", content=request.data, headers=event)
        assert (reply.headers["ce-subject"], request.open(reply.content).value) == ("7", 0)
        http.post("/init", json={"value": {}}).raise_for_status()
        request = client.seal("nap", 0)
        reply = http.post("/run", json={"value": {"sealed": b64encode(request.data).decode()}})
        assert request.open(b64decode(reply.json()["sealed"])).value == 0
        assert service.stdout.readline().decode() == f"{END_OF_ACTIVATION}\n"
        assert "\nwallet_pulls_total 1\n" in http.get("/metrics").text
        status = wallet("status").stdout
        assert re.search(
            r"/nap on \w+: warm.*, 2 warm; in release \d+\n.*ada: 1 of 16 apps", status
        ), status

        with ThreadPoolExecutor(1) as pool:
            last = pool.submit(client.invoke, "nap", 8)
            wait_until(lambda: 'requests{state="running"} 1' in http.get("/metrics").text, 300)
            service.send_signal(signal.SIGTERM)
            wait_until(lambda: http.get("/readyz").status_code == 503, 300)
            with pytest.raises(Unavailable, match="shutting down"):
                client.invoke("nap", 0)
            assert last.result().value == 8
        assert service.wait(120) == 0 and not _node.running()
