"""Chains that pass a message on: data objects against processes over TLS (Figures 1b and 9)."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from wallet._formats import crypto
from wallet._lab.bench import baseline
from wallet._lab.bench.guest import servers
from wallet._lab.bench.guest.lab import Lab, expect, timed

_MIB = 1 << 20
# functions/wallet.toml has a chain of each.
_LENGTHS = (2, 4, baseline.MOST_STAGES)


def measure(lab: Lab) -> dict[str, Any]:
    (servers.root(lab, "empty") / baseline.CERTIFICATE).write_bytes(_certificate())
    caller = lab.caller("make")
    samples: dict[str, Any] = {
        side: defaultdict(partial(defaultdict, list)) for side in ("wallet", "tls")
    }
    with (
        lab.snapshot("make") as make,
        lab.snapshot("echo") as echo,
        lab.snapshot("length") as length,
        servers.server(lab, "empty", "chain") as tls,
    ):
        trustlet = make.create_trustlet([echo, length])

        def wallet(size: int, stages: int) -> tuple[float, Any]:
            request = caller.seal(f"chain-{stages}", size)
            seconds, reply = timed(trustlet.invoke, request.data)
            return seconds, request.open(reply).value

        def processes(size: int, stages: int) -> tuple[float, Any]:
            return tls.invoke([size, stages])

        for size in lab.choose((1 << 10, 16 << 10, 256 << 10, _MIB, 4 * _MIB), (1 << 10, _MIB)):
            for warm in [False] + [True] * lab.choose(9 if size == _MIB else 3, 1):
                for stages in _LENGTHS:
                    for side, run in {"wallet": wallet, "tls": processes}.items():
                        seconds, arrived = run(size, stages)
                        expect(arrived, size)
                        if warm:
                            samples[side][size][stages].append(seconds)

        wallet(_MIB, _LENGTHS[-1])
        added = _LENGTHS[-1] - _LENGTHS[0]
        short, long = (
            lab.counted(partial(wallet, _MIB, stages), added)
            for stages in (_LENGTHS[0], _LENGTHS[-1])
        )
    return samples | {"counts": {name: long[name] - short[name] for name in long}}


def _certificate() -> bytes:
    """A self-signed certificate for the stages, and its key."""
    key, name = crypto.generate_key(), x509.Name.from_rfc4514_string("CN=stage")
    now, day = datetime.now(UTC), timedelta(days=1)
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    names = x509.SubjectAlternativeName([x509.DNSName("stage")])
    certificate = draft.add_extension(names, critical=False).sign(key, hashes.SHA384())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    return certificate.public_bytes(pem) + key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, plain
    )
