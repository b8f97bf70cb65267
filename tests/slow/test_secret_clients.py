"""Real client libraries, unchanged, with handles in place of their keys; and a prebuilt app."""

import hashlib
import json
import os
import secrets
import shutil
from base64 import b64encode
from urllib.parse import parse_qs

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from minio.credentials import AssumeRoleProvider
from testkit.apps import wallet, write
from testkit.machines.in_guest import PROGRAMS
from testkit.stand_ins import loopback
from wallet._build.firmware import CHECKOUT
from wallet._lab.bench.backend import Authority
from wallet._network import HOST_NAME, Network, free_ports

KEY, CARD = f"{secrets.token_hex(16)}/+", "4242 4242 & more"
REQUESTS = """
    import os, requests

    def handler(event):
        key, session = os.environ["KEY"], requests.Session()
        prepared = requests.Request("GET", event["url"], {"Key": key}).prepare()
        return [
            answer.json()
            for answer in (
                session.get(event["url"], headers={"Authorization": f"Bearer {key}"}),
                session.post(event["url"], auth=("ada", key), data={"card": event["card"]}),
                session.post(event["url"], json={"card": event["card"]}),
                requests.Session().send(prepared),
            )
        ]
"""
FETCH = """
    exports.handler = async ({ url, card }) => {
      const headers = { Authorization: `Bearer ${process.env.KEY}` };
      headers['Content-Type'] = 'application/json';
      return (await fetch(url, { method: 'POST', headers, body: JSON.stringify({ card }) })).json();
    };
"""
HTTPS = """
    const { json } = require('node:stream/consumers');
    exports.handler = ({ url, card }, context, callback) => {
      const headers = { Authorization: `Bearer ${process.env.KEY}` };
      headers['Content-Type'] = 'application/json';
      const done = async (response) => callback(null, await json(response));
      require('node:https').request(url, { method: 'POST', headers }, done)
        .end(JSON.stringify({ card }));
    };
"""
ASYNCIO = """
    import asyncio, os
    from urllib.parse import urlsplit

    async def handler(event):
        url = urlsplit(event["url"])
        reader, writer = await asyncio.open_connection(url.hostname, url.port, ssl=True)
        lines = ["GET / HTTP/1.1", f"Host: {url.netloc}", f"Authorization: {os.environ['KEY']}"]
        writer.write("\\r\\n".join([*lines, "", ""]).encode())
        return (await reader.readuntil(b"}")).decode()
"""
BOTO3 = """
    import boto3, hashlib, os

    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

    def handler(event):
        s3 = boto3.client(
            "s3",
            region_name="us-east-1",
            endpoint_url=event["url"],
        )
        data = s3.get_object(Bucket=event["bucket"], Key="in")["Body"].read()
        data += hashlib.sha256(data).digest()
        s3.put_object(Bucket=event["bucket"], Key="a b/ü", Body=data)
        return [entry["Key"] for entry in s3.list_objects_v2(Bucket=event["bucket"])["Contents"]]
"""
TOKENS = """
    import os
    from wallet import secrets

    def handler(event):
        key = os.environ["KEY"]
        signed = secrets.sign_jwt(key, {"sub": "ada"}, event["algorithm"], {"kid": "one"})
        return signed, secrets.verify_jwt(key, event["token"], audience="shop")
"""
NODE_TOKENS = """
    const { secrets } = require('wallet');

    exports.handler = async ({ algorithm, token }) => {
      const key = process.env.KEY;
      if ((await secrets.equal(key, 'a guess')) || !(await secrets.equal('a', 'a'))) throw 'equal';
      const header = { kid: 'one' };
      const signed = await secrets.signJwt(key, { sub: 'ada' }, { algorithm, header });
      return [signed, await secrets.verifyJwt(key, token, { audience: 'shop' })];
    };
"""


@pytest.fixture
def port(node):
    return Network.parse(node.network).host_ports[0]


@pytest.fixture
def run(node, port, tmp_path):
    """`wallet run` on `files`. `declared` has each secret's value and operations."""

    def run(files, event, **declared):
        settings = f"version = 1\nfunctions.f.secrets = {list(declared)}\n"
        settings += f"tls.roots = {['root.pem'] if 'root.pem' in files else []}\n"
        for name, (_, *operations) in declared.items():
            settings += f"[secrets.{name}]\nhosts = ['{HOST_NAME}:{port}']\n{operations = }\n"
        values = {name: value for name, (value, *_) in declared.items()}
        folder = write(tmp_path / "app", files | {"wallet.toml": settings})
        options = ("--name", node.name, "--input", json.dumps(event))
        done = wallet("run", folder, *options, env=os.environ | values)
        hidden = [*values.values(), CARD]
        assert not any(text[:32] in done.stdout + done.stderr for text in hidden)
        return json.loads(done.stdout)

    return run


@pytest.fixture
def post(run, port):
    """Runs `files` on a URL and a card. Gives the result, and what the server saw."""

    def post(files):
        authority = Authority()
        event = {"url": f"https://{HOST_NAME}:{port}/", "card": {"$secret": CARD}}
        with loopback.echo_server(port, authority.server(HOST_NAME)) as seen:
            return run(files | {"root.pem": authority.pem}, event, KEY=(KEY, "header")), seen

    return post


def test_requests(post):
    echoes, seen = post({"function.py": REQUESTS, "requirements.txt": "requests"})
    bearer, form, body, prepared = seen
    assert prepared["headers"]["key"] == KEY
    assert bearer["headers"]["authorization"] == f"Bearer {KEY}"
    assert form["headers"]["authorization"] == f"Basic {b64encode(f'ada:{KEY}'.encode()).decode()}"
    assert (parse_qs(form["body"]), json.loads(body["body"])) == ({"card": [CARD]}, {"card": CARD})
    assert echoes[0]["headers"]["authorization"].startswith("Bearer wallet-secret-")
    assert echoes[1]["headers"]["authorization"] != form["headers"]["authorization"]


@pytest.mark.parametrize("version", ["22", "24"])
@pytest.mark.parametrize("source", [FETCH, HTTPS], ids=["fetch", "https"])
def test_node_js(post, source, version):
    echo, (request,) = post({"function.js": source, ".nvmrc": version})
    assert request["headers"]["authorization"] == f"Bearer {KEY}"
    assert json.loads(request["body"]) == {"card": CARD}
    assert json.loads(echo["body"])["card"].startswith("wallet-input-")


def test_asyncio(post):
    echo, (request,) = post({"function.py": ASYNCIO})
    assert request["headers"]["authorization"] == KEY
    assert "X-Echo: wallet-secret-" in echo


def test_boto3_with_temporary_credentials_in_the_environment(run, port, tmp_path):
    data, authority = bytes(range(256)) * 4096, Authority()
    with (
        loopback.s3_server(tmp_path, behind := free_ports(1)[0]) as (s3, root),
        loopback.tls_in_front(behind, port, authority.server(HOST_NAME)),
    ):
        s3.fput_object(loopback.BUCKET, "in", str(write(tmp_path, {"in": data}) / "in"))
        lent = AssumeRoleProvider(
            sts_endpoint=f"http://127.0.0.1:{behind}",
            access_key=root["AWS_ACCESS_KEY_ID"],
            secret_key=root["AWS_SECRET_ACCESS_KEY"],
        ).retrieve()
        listed = run(
            {"function.py": BOTO3, "requirements.txt": "boto3", "root.pem": authority.pem},
            {"url": f"https://{HOST_NAME}:{port}", "bucket": loopback.BUCKET},
            AWS_ACCESS_KEY_ID=(lent.access_key, "header"),
            AWS_SECRET_ACCESS_KEY=(lent.secret_key, "sigv4"),
            AWS_SESSION_TOKEN=(lent.session_token, "header"),
        )
        assert listed == ["a b/ü", "in"]
        stored = s3.get_object(loopback.BUCKET, "a b/ü").read()
    assert stored == data + hashlib.sha256(data).digest()


@pytest.mark.parametrize(
    ("file", "algorithm"),
    [*(("function.py", name) for name in ("HS256", "ES256", "RS256")), ("function.js", "HS256")],
)
def test_tokens_agree_with_pyjwt(run, file, algorithm):
    value = public = KEY
    if algorithm != "HS256":
        is_rsa = algorithm == "RS256"
        key = (
            rsa.generate_private_key(65537, 2048)
            if is_rsa
            else ec.generate_private_key(ec.SECP256R1())
        )
        value = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
        public = key.public_key()
    claims = {"sub": "bob", "aud": "shop"}
    event = {"algorithm": algorithm, "token": jwt.encode(claims, value, algorithm)}
    files = {file: TOKENS if file.endswith(".py") else NODE_TOKENS}
    token, verified = run(files, event, KEY=(value, "jwt-sign", "jwt-verify", "compare"))
    assert (jwt.decode(token, public, [algorithm]), verified) == ({"sub": "ada"}, claims)
    assert jwt.get_unverified_header(token)["kid"] == "one"


def test_the_example_is_built_without_values_and_deployed_in_the_guest(node, tmp_path):
    source = shutil.copytree(CHECKOUT / "examples/secrets", tmp_path / "source")
    folder = write(tmp_path / "guest", {"script.py": (PROGRAMS / "login.py").read_bytes()})
    built = wallet("build", source, "--output", folder / "built").stdout
    measured = json.loads(wallet("measure", source, "--json").stdout)["functions"]
    assert f"wallet.io\n  zygote    {measured['wallet.io']['zygote']}" in built
    done = wallet("exec", "--name", node.name, "--copy", folder, "--", "python3", "script.py")
    assert done.stdout == "token\n"
