"""A channel: a secret that only one attested monitor and this caller know."""

import hmac
import threading

from wallet._client.caller import Caller
from wallet._client.evidence import Attested
from wallet._client.node import Node
from wallet._errors import WalletError
from wallet._formats import crypto
from wallet._formats.messages import CANCEL, CANCELLED, CLOSE, HELLO, PROBE, STATE, WELCOME
from wallet._formats.records import Refused

_WHAT = "channel"


class Channel:
    def __init__(self, node: Node, monitor: Attested, app: bytes, caller: Caller | None) -> None:
        ephemeral = crypto.generate_key()
        key, wrapped = crypto.public_bytes(ephemeral), b""
        if caller:
            proof = caller._pass(crypto.digest(monitor.id, app, key))
            wrapped = crypto.wrap(monitor.sealing_key, crypto.digest(app, key), proof)
        hello = HELLO.encode(app=app, key=key, **{"pass": wrapped})
        signed = crypto.Signed(node.open_channel(hello), _WHAT)
        welcome = WELCOME.decode(signed.verify(monitor.signing_key), _WHAT)
        if welcome["hello"] != crypto.digest(hello):
            raise Refused(_WHAT, "the monitor answered another hello")
        self.monitor = monitor
        self.caller = caller
        self.id: bytes = welcome["channel"]
        self.secret = crypto.unwrap(ephemeral, welcome["hello"], welcome["secret"], _WHAT)
        self._node = node
        self._lock = threading.Lock()
        self._used = 0

    def next_sequence(self) -> int:
        with self._lock:
            self._used += 1
            return self._used - 1

    def is_open(self) -> bool:
        """The node's word on whether the monitor still has this channel."""
        answer = self._node.open_channel(PROBE.encode(channel=self.id))
        return bool(STATE.decode(answer, _WHAT)["open"])

    def cancel(self, sequence: int) -> bool:
        """Whether the monitor proves that the call with this number has not run, and never will."""
        message = CANCEL.encode(channel=self.id, sequence=sequence)
        try:
            proof = CANCELLED.decode(self._node.open_channel(message), _WHAT)["proof"]
        except WalletError:
            return False
        expected = crypto.Schedule(self.secret, message).derive(b"cancelled")
        return hmac.compare_digest(proof, expected)

    def close(self) -> None:
        """Asks that the monitor wipe the secret. A hostile node may not pass this on."""
        self._node.open_channel(CLOSE.encode(channel=self.id))
