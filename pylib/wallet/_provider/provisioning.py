"""The provider's messages about one release: bundles and provisions."""

import os

from wallet._client.evidence import Attested
from wallet._formats import crypto
from wallet._formats.messages import ACKNOWLEDGEMENT, BUNDLE, PROVISION
from wallet._formats.outlines import unverified
from wallet._formats.policy import Policy, Rule
from wallet._formats.records import DIGEST, NONCE, Refused, frame, split

_WHAT = "acknowledgement"


def app_secret(app_key: crypto.PrivateKey) -> bytes:
    return crypto.Schedule(crypto.private_bytes(app_key), b"").derive(b"app secret")


def body_key(app_key: crypto.PrivateKey, head: bytes) -> bytes:
    """The key of a bundle or an intermediate, which only a holder of `app_key` has."""
    return crypto.Schedule(app_secret(app_key), head).derive(b"body")


def bundle(app: bytes, app_key: crypto.PrivateKey, rule: Rule, archive: bytes) -> bytes:
    """A function's `archive`, sealed for the monitors that hold `app_key`."""
    key = crypto.digest(crypto.public_bytes(app_key))
    head = BUNDLE.encode(app=app, key=key, **rule.stage, nonce=os.urandom(NONCE))
    return crypto.seal_stream(body_key(app_key, head), archive, frame(head))


def provision(
    monitor: Attested,
    version: int,
    policy: Policy,
    app_key: crypto.PrivateKey,
    log_key: bytes,
    readable: bytes = b"",
) -> bytes:
    """The record that stages `policy` on `monitor` and no other, for the roster `version`.

    Its trials read the table `readable`.
    """
    wrapped = crypto.wrap(monitor.sealing_key, policy.digest, crypto.private_bytes(app_key))
    return PROVISION.encode(
        monitor=monitor.id,
        version=version,
        policy=policy.record,
        key=wrapped,
        log_key=log_key,
        readable=readable,
    )


def confirm(acknowledgement: bytes, monitor: Attested, message: bytes) -> tuple[bytes, ...]:
    """Checks that `monitor` itself carried out the signed `message`.

    After a roster, gives the digests of the releases that serve there.
    """
    signed = crypto.Signed(acknowledgement, _WHAT)
    answer = ACKNOWLEDGEMENT.decode(signed.verify(monitor.signing_key), _WHAT)
    if answer["message"] != crypto.digest(unverified(message, _WHAT)):
        raise Refused(_WHAT, "the monitor answered another message")
    return split(answer["serving"], DIGEST, _WHAT)
