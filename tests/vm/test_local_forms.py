"""The unprotected forms for unit tests answer as a trustlet does."""

import json
import shutil
import tomllib
from pathlib import Path

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from wallet import Secret
from wallet.testing import UnprotectedWallet

APP = Path(__file__).parents[1] / "probe_app"
PUBLIC = json.loads((APP.parent / "vectors/signatures.json").read_text())["public"]


@pytest.fixture(scope="module")
def values():
    keys = {
        "PROBE_RS256": rsa.generate_private_key(65537, 2048),
        "PROBE_ES256": ec.generate_private_key(ec.SECP256R1()),
        "PROBE_EDDSA": ed25519.Ed25519PrivateKey.generate(),
    }
    return {"PROBE_PASSWORD": "open sesame", "PROBE_HMAC": "0123456789abcdef" * 2} | {
        name: key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
        for name, key in keys.items()
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory, values):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in values.items():
            patch.setenv(name, value)
        yield shutil.copytree(APP, tmp_path_factory.mktemp("probe") / "app")


def test_each_result_and_error_is_the_same(client, values):
    event = {
        "right": Secret(values["PROBE_PASSWORD"], operations=["compare"]),
        "wrong": Secret("another", operations=["compare"]),
        "unfit": Secret("another", operations=["jwt-verify"]),
        "es256": jwt.encode({"sub": "a"}, values["PROBE_ES256"], "ES256"),
        "public": [
            (key, PUBLIC[other]["token"])
            for name, case in PUBLIC.items()
            for key in (case["pem"], case["certificate"], json.loads(case["set"]), "no key")
            for other in (name, "RS256")
        ],
    }
    with UnprotectedWallet() as local:
        for name, table in tomllib.loads((APP / "wallet.toml").read_text())["secrets"].items():
            local.secret(name, values[name], table["operations"])
        probe = local.load(APP / "probe.py")
        here = local.call(probe.handler, event, name="probe", max_object=1 << 10)
    there = client.invoke("probe", event).value
    assert here.keys() == there.keys()
    for part in there:
        assert here[part] == there[part], part
