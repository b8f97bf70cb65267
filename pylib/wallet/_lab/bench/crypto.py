"""The monitor's AES-GCM and SHA-384 against OpenSSL's, both on the host and by CPU time."""

import re
import resource
from typing import Any

from wallet._build.firmware import CHECKOUT
from wallet._system.tools import run

_PROGRAM = "wallet-bench-crypto"
_BYTES = {"aes-256-gcm": 2 << 30, "sha384": 512 << 20}
_SPEED = ("openssl", "speed", "-mr", "-seconds", "1", "-bytes", str(64 << 10), "-evp")


def measure(quick: bool) -> dict[str, Any]:
    """Bytes per second, by algorithm and implementation."""
    run("cargo", "build", "--quiet", "--release", "-p", _PROGRAM, cwd=CHECKOUT)
    rates: dict[str, dict[str, list[float]]] = {n: {"monitor": [], "openssl": []} for n in _BYTES}
    for _ in range(1 if quick else 3):
        for algorithm, count in _BYTES.items():
            before = _spent()
            run(CHECKOUT / "target/release" / _PROGRAM, algorithm, str(count))
            rates[algorithm]["monitor"].append(count / (_spent() - before))
            (theirs,) = re.findall(r"^\+F:.*:([0-9.]+)$", run(*_SPEED, algorithm), re.MULTILINE)
            rates[algorithm]["openssl"].append(float(theirs))
    return {"openssl": run("openssl", "version").split()[1], "rates": rates}


def _spent() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
