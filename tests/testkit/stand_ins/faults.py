"""Has a stand-in node lose a provider's messages, and reads what those hold."""

from unittest import mock

from wallet import Unavailable
from wallet._formats import crypto
from wallet._formats.messages import ROSTER, ROSTER_KEYS
from wallet._formats.outlines import unverified
from wallet._provider import roster


def lose(node, method):
    """During the block, each call of `method`."""
    return mock.patch.object(node, method, side_effect=Unavailable("lost"))


def lose_roster(node, before=lambda: None):
    """During the block, the first roster, after a call of `before`."""
    load, pending = node.load_policy, [before]

    def load_policy(message):
        if pending and ROSTER.describes(unverified(message, "")):
            pending.pop()()
            raise Unavailable("lost")
        return load(message)

    return mock.patch.object(node, "load_policy", load_policy)


def sealed_for(key, message):
    """What a holder of the app key `key` finds in a roster."""
    keys = ROSTER.decode(unverified(message, ""), "")
    plain = crypto.open_stream(roster._key(key, keys["nonce"]), keys["sealed"], "roster")
    return ROSTER_KEYS.decode(bytes(plain), "")
