"""Secrets by handle, from wallet.toml and a caller's event to real servers on loopback."""

import hmac
import json
import secrets
import shutil
import ssl
from base64 import b64encode, urlsafe_b64decode
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote, unquote

import pytest
from testkit.apps import write
from testkit.functions.gramine import on_both, only_on
from testkit.machines.hostile_host import find, readers
from testkit.stand_ins import loopback
from wallet import Client, FunctionError, Secret
from wallet._lab.bench.backend import Authority
from wallet._network import HOST_NAME, Network
from wallet._node import trial
from wallet._provider import builder

pytestmark = on_both

EXAMPLE = Path(__file__).parents[2] / "examples/secrets"
# The characters after the prefix differ in a URL and in JSON.
VALUES = {
    name: f'{secrets.token_hex(12)}/+"' for name in ("API_KEY", "ANYWHERE", "S3_KEY", "THEIRS")
}
BEARER = {"Authorization": "Bearer ${API_KEY}"}
SETTINGS = """
    version = 1
    logs = "caller"
    tls.roots = ["root.pem"]
    [secrets]
    API_KEY = {{ hosts = ["{api}"] }}
    ANYWHERE = {{ hosts = ["{api}"], operations = ["header", "url", "body"] }}
    S3_KEY = {{ hosts = ["{other}"], operations = ["sigv4"] }}
    THEIRS = {{ hosts = ["{api}"] }}
    [functions]
    caller = {{ secrets = ["API_KEY", "ANYWHERE", "S3_KEY"] }}
    teller = {{ handler = "teller.tell", secrets = ["API_KEY", "THEIRS"] }}
    same = {{ handler = "teller.same" }}
    [chains.both]
    stages = ["same", "caller"]
"""
TELLER = """
    import os
    tell, same = lambda name: os.environ[name], lambda event: event
"""


@pytest.fixture(scope="module")
def net(node):
    """Two servers' places, both of which the function may reach, and an authority for them."""
    ports = Network.parse(node.network).host_ports[:2]
    api, other = (f"{HOST_NAME}:{port}" for port in ports)
    authority = Authority()
    tls = authority.server(HOST_NAME)
    return SimpleNamespace(ports=ports, api=api, other=other, authority=authority, tls=tls)


@contextmanager
def deployed(node, folder):
    """A client of another app than the module's."""
    built = builder.build(folder)
    with node.remote() as remote, trial.deployed(built, node, remote) as it:
        yield Client(remote, it.app, node.test_root)


@pytest.fixture(scope="module")
def folder(net, tmp_path_factory, libos):
    folder = tmp_path_factory.mktemp("secrets") / "app"
    shutil.copytree(Path(__file__).with_name("secretive"), folder)
    settings = SETTINGS.format(api=net.api, other=net.other)
    write(folder, {"wallet.toml": settings, "teller.py": TELLER, "root.pem": net.authority.pem})
    with pytest.MonkeyPatch.context() as patch:
        for name, value in VALUES.items():
            patch.setenv(name, value)
        yield folder


@pytest.fixture
def seen(net):
    """The requests that reach the declared host."""
    with loopback.echo_server(net.ports[0], net.tls) as seen:
        yield seen


def step(url, **arguments):
    return ["fetch", {"url": url, **arguments}]


def fetch(client, url, **arguments):
    return client.invoke("caller", [step(url, **arguments)]).value[0]


def assert_refused(answer, cause):
    assert (answer[0], cause in answer[2]) == (403, True), answer


def test_the_server_gets_the_value_and_the_function_its_handle_back(client, net, seen):
    status, headers, body = fetch(client, f"https://{net.api}/", headers=BEARER)
    assert (status, seen[0]["headers"]["authorization"]) == (200, f"Bearer {VALUES['API_KEY']}")
    sent = f"Bearer {client.invoke('teller', 'API_KEY').value}"
    assert headers["X-Echo"] == json.loads(body)["headers"]["authorization"] == sent


@only_on("wallet")
def test_a_socket_skips_only_a_handshake_with_the_io_trustlet_that_would_succeed(client, net, seen):
    cases = [
        {},
        {"protocols": ["h2", "http/1.1"]},
        {"protocols": ["http/1.1", "strict"]},
        {"trusting": False},
        {"flags": int(ssl.VERIFY_CRL_CHECK_LEAF)},
        {"trusting": False, "protocols": ["h2"]},
    ]
    found = client.invoke("caller", [["speak", {"address": net.api, **case}] for case in cases])
    skipped, shaken = [None, "200"], ["TLSv1.3", "200"]
    assert found.value == [skipped, skipped, shaken, "not trusted", "not trusted", shaken]
    *through, untouched = (request["headers"]["key"] for request in seen)
    assert through == [VALUES["API_KEY"]] * 3
    assert untouched.startswith("wallet-secret-")


def test_a_secret_goes_into_basic_authentication_a_url_and_a_json_body(client, net, seen):
    value = VALUES["ANYWHERE"]
    status, _, body = fetch(
        client,
        f"https://{net.api}/find?key=${{ANYWHERE}}",
        basic="ada:${ANYWHERE}",
        headers={"Content-Type": "application/json"},
        body=['{"key": "${ANYWHERE}"}'],
    )
    (request,) = seen
    assert (status, request["path"]) == (200, f"/find?key={quote(value, safe='')}")
    assert request["headers"]["authorization"] == f"Basic {basic(value)}"
    assert json.loads(request["body"]) == {"key": value}
    assert value[:16] not in unquote(body)
    assert basic(value) not in body


def basic(password):
    return b64encode(f"ada:{password}".encode()).decode()


def test_a_callers_secret_passes_a_chain_and_dies_with_its_request(client, net, seen):
    card = "4242 4242 4242 4242"
    ((status, _, body),) = client.invoke(
        "both", [step(f"https://{net.api}/", body=[Secret(card)])]
    ).value
    assert (status, seen[0]["body"]) == (200, card)
    handle = json.loads(body)["body"]
    assert handle.startswith("wallet-input-")
    assert_refused(fetch(client, f"https://{net.api}/", body=[handle]), "not one of this request's")
    assert len(seen) == 1


def test_a_handle_that_is_not_the_functions_is_refused(node, folder, client, net, seen):
    with deployed(node, folder) as twin:
        foreign = twin.invoke("teller", "API_KEY").value
    theirs = client.invoke("teller", "THEIRS").value
    for handle, cause in ((foreign, "this app's"), (theirs, "not among those of caller")):
        assert_refused(fetch(client, f"https://{net.api}/", headers={"Key": handle}), cause)
    assert not seen


def test_a_handle_in_a_place_that_is_not_declared_is_refused(client, net, seen):
    assert_refused(fetch(client, f"https://{net.api}/${{API_KEY}}"), "url")
    assert_refused(fetch(client, f"https://{net.api}/", body=["${API_KEY}"]), "body")
    assert not seen


def test_no_other_host_gets_a_secret_not_even_by_a_redirect(client, net, seen):
    other = f"https://{net.other}/"
    with loopback.echo_server(net.ports[1], net.tls) as elsewhere:
        assert_refused(fetch(client, other, headers=BEARER), net.other)
        assert_refused(fetch(client, f"https://{net.api}/to/{other}", headers=BEARER), net.other)
        assert_refused(fetch(client, other, body=[Secret("a card", [net.api])]), net.other)
        assert (len(seen), elsewhere) == (1, [])
        assert fetch(client, other)[0] == 200


def test_a_secret_is_not_sent_without_tls(client, net):
    with loopback.echo_server(net.ports[0], None) as seen:
        assert_refused(fetch(client, f"http://{net.api}/", headers=BEARER), "TLS")
        assert not seen
        assert fetch(client, f"http://{net.api}/")[0] == 200


def test_a_server_with_a_wrong_certificate_gets_nothing(client, net):
    for tls in (Authority().server(HOST_NAME), net.authority.server("another.example")):
        with loopback.echo_server(net.ports[0], tls) as seen:
            status, _, cause = fetch(client, f"https://{net.api}/", headers=BEARER)
        assert (status != 200, "certificate" in cause.lower(), seen) == (True, True, []), cause


def test_servers_accept_a_function_whose_whole_memory_holds_no_secret(
    node, client, net, seen, tmp_path
):
    card, plain = secrets.token_hex(12), secrets.token_hex(12)
    with loopback.s3_server(tmp_path, net.ports[1], VALUES["S3_KEY"]) as (s3, credentials):
        upload = {"host": net.other, "path": f"/{loopback.BUCKET}/note", "text": "signed"}
        *answers, _, dump = client.invoke(
            "caller",
            [
                step(f"https://{net.api}/", headers=BEARER, body=[Secret(card)]),
                step(f"https://{net.api}/${{ANYWHERE}}", basic="ada:${ANYWHERE}"),
                ["put", upload | {"user": credentials["AWS_ACCESS_KEY_ID"]}],
                # The controls: a value that it does send in clear, and one in the LibOS alone.
                step(f"https://{net.api}/", basic=f"ada:{plain}"),
                ["leave", {"text": plain}],
                ["dump", {}],
            ],
        ).value
        assert [answer[0] for answer in answers] == [200] * 4, answers
        assert s3.get_object(loopback.BUCKET, "note").read() == b"signed"
    assert seen[0]["body"] == card

    def holders(part, text):
        return sum(text.encode() in region for region in dump[part])

    assert holders("process", basic(plain))
    assert holders("libos", plain[::-1]) == 2
    hidden = [card, basic(VALUES["ANYWHERE"]), *(value[:16] for value in VALUES.values())]
    assert not any(holders(part, text) for part in dump for text in hidden)

    # The I/O trustlet has it, in pages that neither the guest nor the host could read.
    copies = find(node, VALUES["API_KEY"][:16].encode())
    assert copies
    assert not any(readers(node, address) for address in copies)


@only_on("wallet")
def test_the_example(node, net, seen, tmp_path, monkeypatch):
    folder = shutil.copytree(EXAMPLE, tmp_path / "shop")
    for file in (folder / "shop.py", folder / "wallet.toml"):
        file.write_text(file.read_text().replace("payments.example.com", net.api))
    with (folder / "wallet.toml").open("a") as settings:
        print('[tls]\nroots = ["root.pem"]', file=settings)
    write(folder, {"root.pem": net.authority.pem})
    values = {name: secrets.token_hex(32) for name in ("PASSWORD", "SESSION_KEY", "PAYMENT_KEY")}
    for name, value in values.items():
        monkeypatch.setenv(name, value)

    with deployed(node, folder) as client:

        def login(password):
            return client.invoke("login", {"password": Secret(password, None, ["compare"])}).value

        assert login("a guess") == {"error": "wrong password"}
        token = login(values["PASSWORD"])["token"]
        signed, _, signature = token.rpartition(".")
        expected = hmac.digest(values["SESSION_KEY"].encode(), signed.encode(), "sha256")
        assert urlsafe_b64decode(f"{signature}=") == expected

        order = {"token": token, "cents": 500, "card": Secret("4242 4242")}
        with pytest.raises(FunctionError, match="SecretError"):
            client.invoke("pay", order | {"token": f"{signed}.{signature[::-1]}"})
        answer = client.invoke("pay", order).value
    (request,) = seen
    assert json.loads(request["body"]) == {"payer": "owner", "cents": 500, "card": "4242 4242"}
    assert request["headers"]["authorization"] == f"Bearer {values['PAYMENT_KEY']}"
    assert "4242 4242" not in str(answer)
    assert values["PAYMENT_KEY"] not in str(answer)
