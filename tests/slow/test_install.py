"""The ways of docs/install.md, each into a new environment outside the checkout.

What is installed runs with no Rust on its path, and never as root.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import jwt
import pytest
from testkit.apps import write
from wallet._build.firmware import CHECKOUT

pytestmark = pytest.mark.timeout(3600)
USER = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.geteuid() == 0 else {}
SYSTEM_PATH = "/usr/bin:/bin"
GREETING = {"greeting": "Hello, Ada!"}
INPUT = ("--input", '{"name": "Ada"}')
SIGNER = {
    "key.txt": "a signing key of at least 32 bytes",
    "function.py": """
        import os, wallet
        handler = lambda event: wallet.secrets.sign_jwt(os.environ["KEY"], event)
    """,
    "wallet.toml": """
        version = 1
        secrets.KEY = { file = "key.txt", operations = ["jwt-sign"] }
        functions.sign.secrets = ["KEY"]
    """,
}


@pytest.fixture(scope="module")
def outside():
    """The user's folder, with three functions and a trace. Its WALLET_HOME starts empty."""
    with tempfile.TemporaryDirectory(prefix="wallet-install-") as name:
        shutil.copy(CHECKOUT / "examples/hello.py", name)
        shutil.copytree(CHECKOUT / "examples/leaky", Path(name, "leaky"))
        write(Path(name, "signer"), SIGNER)
        Path(name, "trace.csv").write_text("app,func,end_timestamp,duration\na,f,1,1\na,f,61,1\n")
        if USER:
            shutil.chown(name, USER["user"])
        yield Path(name)


def install(folder, source, **variables):
    """The `wallet` of a new environment in `folder`, as a function that gives its output."""
    # The system's Python, which any user can run.
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", folder], check=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "-q", source]
    subprocess.run(pip, cwd=folder, env={**os.environ, **variables}, check=True)

    def wallet(*arguments, path=SYSTEM_PATH, status=0):
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "WALLET_HOME"))}
        done = subprocess.run(
            [folder / "bin/wallet", *arguments],
            cwd=folder.parent,
            env={**kept, "HOME": str(folder.parent), "PATH": path},
            capture_output=True,
            text=True,
            **USER,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return wallet


def test_a_wheel_runs_a_function_and_a_client_needs_no_program(outside, tmp_path):
    subprocess.run(["make", "wheel", f"DIST={tmp_path}"], cwd=CHECKOUT, check=True)
    [wheel] = tmp_path.iterdir()
    wallet = install(outside / "from-wheel", wheel)
    assert f"in {outside}/from-wheel/" in wallet("doctor")
    runs = json.loads(wallet("simulate", "trace.csv", "--json"))["runs"]
    assert [run["starts"] for run in runs] == [{"cold": 1, "lukewarm": 0, "warm": 1}] * 4
    findings = wallet("leaks", "leaky", "--input-file", "leaky/events.jsonl", status=1)
    assert findings.endswith("2 findings in 4 requests\n")
    client = install(
        outside / "client", f"git+{CHECKOUT.as_uri()}", WALLET_CLIENT_ONLY="1", PATH=SYSTEM_PATH
    )
    advice = client("doctor", path="", status=1)
    assert "install --no-install-recommends qemu-system-x86" in advice and "CLIENT_ONLY" in advice

    url = wallet("up", "--cpus=1").strip()
    try:
        assert json.loads(wallet("run", "hello.py", *INPUT)) == GREETING
        token = json.loads(wallet("run", "signer", *INPUT))
        assert jwt.decode(token, SIGNER["key.txt"], ["HS256"]) == {"name": "Ada"}
        app = wallet("deploy", "hello.py").strip()
        options = ("--app", app, "--test-root", json.loads(wallet("status", "--json"))["test_root"])
        call = ("invoke", "hello", "--node", url, "--receipt", "receipt", *INPUT)
        assert json.loads(client(*call, *options, path="")) == GREETING
    finally:
        wallet("down")
    assert "Verified" in client("verify", "receipt", *options, path="")


def test_a_git_url_runs_a_function(outside, tmp_path):
    # Only the crates from the registry are reused: those of the fresh clone are newer.
    (target := tmp_path / "target").mkdir()
    subprocess.run(["cp", "-a", CHECKOUT / "target/release", target], check=True)
    wallet = install(outside / "from-git", f"git+{CHECKOUT.as_uri()}", WALLET_TARGET=str(target))
    shutil.rmtree(target)
    assert json.loads(wallet("run", "hello.py", *INPUT)) == GREETING
