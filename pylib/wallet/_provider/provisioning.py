"""The provider's messages: bundles, provisions and withdrawals."""

import os

from wallet._client.evidence import Attested
from wallet._formats import crypto
from wallet._formats.messages import ACKNOWLEDGEMENT, BUNDLE, PROVISION, WITHDRAWAL
from wallet._formats.policy import Policy, Rule
from wallet._formats.records import NONCE, Refused, frame

_WHAT = "acknowledgement"


def app_secret(app_key: crypto.PrivateKey) -> bytes:
    return crypto.Schedule(crypto.private_bytes(app_key), b"").derive(b"app secret")


def body_key(app_key: crypto.PrivateKey, head: bytes) -> bytes:
    """The key of a bundle or an intermediate, which only a holder of `app_key` has."""
    return crypto.Schedule(app_secret(app_key), head).derive(b"body")


def bundle(app: bytes, app_key: crypto.PrivateKey, rule: Rule, archive: bytes) -> bytes:
    """A function's `archive`, sealed for the monitors that hold `app_key`."""
    head = BUNDLE.encode(app=app, **rule.stage, nonce=os.urandom(NONCE))
    return crypto.seal_stream(body_key(app_key, head), archive, frame(head))


def provision(
    monitor: Attested,
    policy: Policy,
    app_key: crypto.PrivateKey,
    storage_key: bytes,
    state_key: bytes,
) -> bytes:
    """The record that gives `policy` and the three keys to `monitor`, and to no other."""
    keys = crypto.private_bytes(app_key) + storage_key + state_key
    wrapped = crypto.wrap(monitor.sealing_key, policy.digest, keys)
    return PROVISION.encode(monitor=monitor.id, policy=policy.record, keys=wrapped)


def withdrawal(signer: bytes, version: int) -> bytes:
    """The record that withdraws every policy up to `version`."""
    return WITHDRAWAL.encode(signer=signer, version=version)


def confirm(acknowledgement: bytes, monitor: Attested, record: bytes) -> None:
    """Checks that `monitor` itself says that it carried out `record`."""
    signed = crypto.Signed(acknowledgement, _WHAT)
    answer = ACKNOWLEDGEMENT.decode(signed.verify(monitor.signing_key), _WHAT)
    if answer["message"] != crypto.digest(record):
        raise Refused(_WHAT, "the monitor answered another message")
