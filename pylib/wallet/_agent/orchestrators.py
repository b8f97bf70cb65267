"""The contracts of Knative and OpenWhisk, as envelopes around sealed bodies.

After CloudEvents 1.0 (its HTTP binding and JSON format), Knative Eventing's data plane contract,
and OpenWhisk's action interface.
"""

import binascii
import os
import threading
from collections.abc import Callable
from urllib.parse import quote, unquote

from wallet._agent.deployments import Deployments
from wallet._agent.inflow import HttpError
from wallet._agent.server import BYTES, Exchange
from wallet._formats import api

STRUCTURED = "application/cloudevents+json"
_REQUIRED = ("specversion", "id", "source", "type")
_MAX_ID = 1024

# Runs a sealed request, and has the last argument send the sealed answer with the given headers.
Invoke = Callable[[Exchange, bytes, Callable[[bytes, dict[str, str]], None]], None]


def knative(invoke: Invoke, exchange: Exchange) -> None:
    """A bare request gets a bare answer, and an event an event in the same content mode."""
    media_type = (exchange.header("content-type") or "").partition(";")[0].strip().lower()
    structured = media_type == STRUCTURED
    if structured:
        event = exchange.json_object()
    elif media_type.startswith("application/cloudevents"):
        raise HttpError(415, f"an event comes alone, in binary mode or as {STRUCTURED}")
    else:
        found = {name: exchange.header(f"ce-{name}") for name in _REQUIRED}
        event = {name: unquote(value) for name, value in found.items() if value is not None}
        if not event:
            return invoke(exchange, exchange.body(), exchange.answer)

    for name in _REQUIRED:
        if not event.get(name) or not isinstance(event[name], str):
            raise HttpError(400, f"the event lacks its {name}")
    if event["specversion"] != "1.0":
        raise HttpError(400, "the event's specversion is not 1.0")
    if len(event["id"]) > _MAX_ID or not event["id"].isprintable():
        raise HttpError(400, f"an event's id is at most {_MAX_ID} printable characters")
    # Its type is not the request's, so that a trigger on that does not deliver the reply back.
    reply = {"specversion": "1.0", "id": os.urandom(16).hex(), "source": "/wallet/node"}
    reply |= {"type": "wallet.reply.v1", "subject": event["id"]}

    def send(sealed: bytes, headers: dict[str, str]) -> None:
        if structured:
            data = {"datacontenttype": BYTES, "data_base64": _encode(sealed)}
            exchange.answer_json(reply | data, {**headers, "Content-Type": STRUCTURED})
        else:
            exchange.answer(sealed, headers | {f"ce-{k}": quote(v) for k, v in reply.items()})

    body = _decode(event.get("data_base64"), "data_base64") if structured else exchange.body()
    invoke(exchange, body, send)


class OpenWhisk:
    """The node as one action's container."""

    def __init__(self, invoke: Invoke, deployments: Deployments) -> None:
        self._invoke = invoke
        self._deployments = deployments
        self._lock = threading.Lock()
        self._initialised = False

    def initialise(self, exchange: Exchange) -> None:
        """The action's code is a sealed bundle, or nothing if the provider has sent that."""
        value = _value(exchange)
        with self._lock:
            if self._initialised:
                raise HttpError(403, "the action cannot be initialised more than once")
            if value.get("code"):
                environment = value.get("env")
                token = environment.get("WALLET_TOKEN") if isinstance(environment, dict) else None
                text = token if isinstance(token, str) and token.isascii() else ""
                tenant = self._deployments.authorise("deployer", text, exchange.server.public)
                self._deployments.add_function(_decode(value["code"], "value.code"), tenant)
            self._initialised = True
        exchange.answer_json({"ok": True})

    def run(self, exchange: Exchange) -> None:
        def send(sealed: bytes, headers: dict[str, str]) -> None:
            exchange.answer_json({"sealed": _encode(sealed)}, headers)

        try:
            value = _value(exchange)
            if not self._initialised:
                raise HttpError(403, "the action has not been initialised")
            self._invoke(exchange, _decode(value.get("sealed"), "value.sealed"), send)
        finally:
            print(f"{api.END_OF_ACTIVATION}\n", end="", flush=True)


def _value(exchange: Exchange) -> dict[str, object]:
    value = exchange.json_object().get("value")
    if not isinstance(value, dict):
        raise HttpError(400, "the body lacks the object `value`")
    return value


def _encode(sealed: bytes) -> str:
    return binascii.b2a_base64(sealed, newline=False).decode()


def _decode(text: object, name: str) -> bytes:
    try:
        return binascii.a2b_base64(text if isinstance(text, str) else "?", strict_mode=True)
    except ValueError:
        raise HttpError(400, f"{name} must be a sealed message in base64") from None
