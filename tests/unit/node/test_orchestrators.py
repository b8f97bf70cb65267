"""Knative's and OpenWhisk's contracts. The CloudEvents SDK writes and reads the events."""

from base64 import b64decode, b64encode

import pytest
from testkit.stand_ins.agent import raw
from testkit.stand_ins.fake_device import bundle, request
from wallet._formats import api
from wallet.guest._device import Op

pytestmark = pytest.mark.usefixtures("remote")
BODY = bytes(range(256)) * 5000
EVENT = {"specversion": "1.0", "id": "1", "source": "/s", "type": "t"}


def text(message):
    return b64encode(message).decode()


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("mode", ["binary", "structured"])
def test_an_event_gets_an_event_in_its_mode(agent, mode, chunked):
    from cloudevents.core.bindings import http
    from cloudevents.core.v1.event import CloudEvent

    attributes = {**EVENT, "id": 'é "1" 100%', "datacontenttype": "application/octet-stream"}
    sent = getattr(http, f"to_{mode}_event")(CloudEvent(attributes, request("f", BODY)))
    content = iter([sent.body[:7], sent.body[7:]]) if chunked else sent.body
    answer = agent.http.post("/", content=content, headers=sent.headers)
    reply = getattr(http, f"from_{mode}_event")(
        http.HTTPMessage(dict(answer.headers), answer.content)
    )
    assert (reply.get_type(), reply.get_subject()) == ("wallet.reply.v1", attributes["id"])
    assert reply.get_data() == BODY


def test_a_bare_request_gets_a_bare_answer(agent):
    answer = agent.http.post("/?from=ingress", content=request("f", b"x"))
    assert answer.content == b"x" and "ce-id" not in answer.headers


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"id": ""}, "lacks its id"),
        ({"source": 1}, "lacks its source"),
        ({"specversion": "0.3"}, "not 1.0"),
        ({"id": "a\r\nX: b"}, "printable"),
        ({"data_base64": None, "data": {"in": "clear"}}, "sealed message in base64"),
        ({"data_base64": "é"}, "sealed message in base64"),
    ],
)
def test_a_bad_event_is_refused_for_good(agent, device, change, cause):
    event = {**EVENT, "data_base64": text(request("f")), **change}
    headers = {"Content-Type": "Application/CloudEvents+JSON; charset=utf-8"}
    answer = agent.http.post("/", json=event, headers=headers)
    assert (answer.status_code, cause in answer.text) == (400, True)
    assert not device.made(Op.INVOKE)


@pytest.mark.parametrize(
    ("headers", "body", "status"),
    [
        ("Content-Type: application/cloudevents-batch+json", b"", 415),
        ("ce-id: 1", b"", 400),
        ("Content-Type: application/cloudevents+json\nContent-Length: 9999", b"[" * 9999, 400),
        pytest.param(
            "Transfer-Encoding: chunked",
            b"%x\r\n%b" % (2 * api.MAX_WRAPPED, bytes(api.MAX_WRAPPED + 1)),
            413,
            id="too long",
        ),
        ("Transfer-Encoding: chunked", b"-1\r\n", 400),
        ("Transfer-Encoding: chunked", b"1\r\nabc", 400),
        ("Transfer-Encoding: chunked\nContent-Length: 1", b"", 400),
        ("Transfer-Encoding: gzip, chunked", b"", 411),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_envelope_is_refused(agent, headers, body, status):
    assert raw(agent.url, f"POST / HTTP/1.1\nHost: localhost\n{headers}", body) == status


def test_an_action_is_initialised_once_and_then_runs(agent, image, capsys):
    code = {"name": "a", "main": "main", "binary": True, "code": text(bundle("g", image[1]))}
    activation = {"value": {"sealed": text(request("g", BODY))}, "activation_id": "1"}
    assert "not been initialised" in agent.http.post("/run", json=activation).json()["error"]
    assert agent.http.post("/init", json={"value": code}).status_code == 200
    assert "more than once" in agent.http.post("/init", json={"value": code}).json()["error"]
    assert b64decode(agent.http.post("/run", json=activation).json()["sealed"]) == BODY
    agent.http.get("/readyz")  # on the same connection, so the activation has ended
    assert capsys.readouterr().out == f"{api.END_OF_ACTIVATION}\n" * 2


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/init", b"", "not JSON"),
        ("/init", b"[]", "not a JSON object"),
        ("/init", b'{"value": {"code": "def main(): pass"}}', "sealed message in base64"),
        ("/run", b"{}", "lacks the object `value`"),
        ("/run", b'{"value": {"name": "Ada"}}', "value.sealed must be"),
        ("/run", b'{"value": {"sealed": "AAAA"}}', "request refused"),
    ],
)
def test_an_actions_failure_is_an_object_with_only_an_error(agent, path, body, cause):
    if path == "/run":
        agent.http.post("/init", json={"value": {}}).raise_for_status()
    answer = agent.http.post(path, content=body)
    [(key, message)] = answer.json().items()
    assert (answer.is_success, key, cause in message) == (False, "error", True)


def test_an_actions_code_needs_a_token_as_any_bundle_does(agent, image):
    value = {"code": text(bundle("f", image[1], b"other")), "env": {"WALLET_TOKEN": "eve's"}}
    assert agent.http.post(agent.public_url + "/init", json={"value": value}).status_code == 401
