"""A call's route is remembered, and is never taken for another's."""

import random

import pytest
from testkit.stand_ins.fake_device import APP
from wallet import VerificationError
from wallet._formats import routing
from wallet._formats.messages import CALL
from wallet._formats.records import frame
from wallet._formats.routing import Route, route

KEY = b"\x68sequence"


def test_each_call_has_its_own_route_even_if_it_holds_the_key_that_ends_one():
    dice = random.Random(1)
    for _ in range(3000):
        name = dice.choice(["f", "g", KEY.decode(), f"{KEY.decode()}2"])
        channel, nonce = (dice.choice([b"", b"1", KEY, KEY + b"1"]).ljust(n) for n in (16, 32))
        keys = {"app": APP, "policy": bytes(48), "name": name, "timeout": dice.randrange(2)}
        call = {"channel": channel, "sequence": dice.randrange(300), "nonce": nonce}
        message = frame(CALL.encode(**keys, **call, receipt=True)) + KEY
        expected = {"policy": bytes(48), "timeout_ms": keys["timeout"] or None, "channel": channel}
        assert route(message) == Route(APP, name, **expected)
    with pytest.raises(VerificationError):
        route(b"")


def test_made_up_calls_take_bounded_memory():
    for number in range(2 * routing._MOST_KNOWN):
        keys = {"app": APP, "policy": bytes(48), "name": "f", "timeout": number}
        route(
            frame(
                CALL.encode(
                    **keys, channel=KEY.ljust(16), sequence=0, nonce=bytes(32), receipt=True
                )
            )
        )
        assert len(routing._known) <= routing._MOST_KNOWN
