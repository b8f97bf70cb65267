"""Fetches certificates and revocation lists from AMD's key server (KDS), with a cache.

Nothing from the server or the cache is trusted: AMD's roots must have signed it all.
"""

import hashlib
import os
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from wallet._attestation.certificates import MAX_FILE_SIZE, Certificate, load_certificates
from wallet._attestation.chain import AMD_ROOTS, build_chain
from wallet._attestation.refusal import FailedCheck
from wallet._attestation.report import Report
from wallet._attestation.tcb import LAYOUTS, Tcb
from wallet._attestation.verify import signers
from wallet._errors import Unavailable
from wallet._system import files
from wallet._system.home import home

_SERVER = "https://kdsintf.amd.com"
_QUERY = {"fmc": "fmc", "bootloader": "bl", "tee": "tee", "snp": "snp", "microcode": "ucode"}

# In seconds: between any two requests, after a 429 that names no time, and for one request in all.
_SPACING = 1.0
_BACK_OFF = 10.0
_PATIENCE = 60.0
_LONGEST_BAN = 3600.0
_ATTEMPTS = 3


class _Unknown(FailedCheck):
    """The server has no such certificate."""


def complete(report: bytes, certificates: Sequence[bytes]) -> list[bytes]:
    """`certificates`, and those that they lack for `report`. A whole chain causes no request.

    WALLET_KDS_URL names a mirror of the server. If it is empty, only the cache is used.
    """
    parsed, have = Report.parse(report), load_certificates(certificates)
    if own := [signer for signer in signers(parsed, have) if _may_sign(signer, parsed)]:
        if any(_has_issuers(signer, have) for signer in own):
            return list(certificates)
        fetched = _authorities(parsed.signer, own[0].product())
    else:
        fetched = _vcek_chain(parsed)
    return [*certificates, *(certificate.der for certificate in fetched)]


def _may_sign(signer: Certificate, report: Report) -> bool:
    """False for another chip's or TCB's VCEK, where the report names the one to fetch instead."""
    if report.signer != "VCEK" or not any(report.chip_id):
        return True
    try:
        return _is_vcek_of(signer, report, signer.product())
    except FailedCheck:
        return False


def _is_vcek_of(vcek: Certificate, report: Report, product: str) -> bool:
    wanted = report.chip_id, Tcb.decode(report.reported_tcb, product)
    return (vcek.chip_id(), vcek.tcb(product)) == wanted


def _has_issuers(signer: Certificate, have: list[Certificate]) -> bool:
    names = {c.name for c in have}
    return any(c.name == signer.issuer_name and c.issuer_name in names for c in have)


def _authorities(signer: str, product: str) -> list[Certificate]:
    def check(found: list[Certificate]) -> None:
        roots = [c for c in found if AMD_ROOTS.get(c.fingerprint) == product]
        if len(found) != 2 or not roots or not all(c.is_issued_by(roots[0]) for c in found):
            names = ", ".join(c.name for c in found) or "nothing"
            raise FailedCheck("key server", f"AMD's chain for {product}", f"another: {names}")

    return _get(f"/{signer.lower()}/v1/{product}/cert_chain", check)


def _vcek_chain(report: Report) -> list[Certificate]:
    if report.signer != "VCEK":
        raise FailedCheck("signer", "the VLEK's certificate from the cloud provider", "none")
    if not any(report.chip_id):
        raise FailedCheck("signer", "the VCEK's certificate, as the chip id is masked", "none")
    # A report of version 2 does not name its product. A cached answer spares the wrong guess.
    products = sorted(_products(report), key=lambda p: not cached(_vcek_path(report, p)).exists())
    found: list[Certificate] = []
    for product in products:
        try:
            found += (chain := _vcek_chain_of(report, product))
        except _Unknown:
            if not found and product == products[-1]:
                raise
        else:
            if report.is_signed_by(chain[0].key):
                break
    return found


def _vcek_chain_of(report: Report, product: str) -> list[Certificate]:
    authorities = _authorities("VCEK", product)

    def check(found: list[Certificate]) -> None:
        if len(found) != 1:
            raise FailedCheck("key server", "one VCEK", f"{len(found)} certificates")
        build_chain(found[0], authorities, None)
        if not _is_vcek_of(found[0], report, product):
            raise FailedCheck("key server", "the VCEK of the report's chip and TCB", "another")

    return _get(_vcek_path(report, product), check) + authorities


def _products(report: Report) -> list[str]:
    match report.cpu:
        case None:
            return ["Milan", "Genoa"] if any(report.chip_id[8:]) else ["Turin"]
        case (0x19, model, _) if model <= 0x0F:
            return ["Milan"]
        # Bergamo and Siena are served under Genoa's name.
        case (0x19, model, _) if model <= 0x1F or 0xA0 <= model <= 0xAF:
            return ["Genoa"]
        case (0x1A, model, _) if model <= 0x1F:
            return ["Turin"]
    raise FailedCheck(
        "product", f"one of {', '.join(LAYOUTS)}", f"CPU family, model and stepping {report.cpu}"
    )


def _vcek_path(report: Report, product: str) -> str:
    tcb = Tcb.decode(report.reported_tcb, product)
    query = "&".join(f"{_QUERY[name]}SPL={getattr(tcb, name)}" for name in LAYOUTS[product])
    chip = report.chip_id[:8] if product == "Turin" else report.chip_id
    return f"/vcek/v1/{product}/{chip.hex()}?{query}"


def cached(path: str) -> Path:
    """The file that keeps the answer at `path`."""
    return home("cache", "kds-v1") / hashlib.sha256(path.encode()).hexdigest()


def _get(path: str, check: Callable[[list[Certificate]], None]) -> list[Certificate]:
    """The certificates at `path`. Only an answer that passes `check` is cached."""
    file = cached(path)
    if found := _read_cache(file, check, renew=bool(_server())):
        return found
    if not _server():
        raise FailedCheck("certificates", f"{path} in the cache, as the key server is off", "none")
    from filelock import FileLock  # Slow to import, and only a download needs it.

    with FileLock(file.with_name("lock")):
        # Whoever held the lock may have been asking for the same thing.
        if found := _read_cache(file, check, renew=True):
            return found
        data = _download(_server() + path, file.with_name("next-request"))
        found = load_certificates([data])
        check(found)
        files.write(file, data, "cache")
        return found


def fetch(path: str) -> bytes:
    """The server's answer at `path`, which nothing has checked."""
    if not _server():
        raise Unavailable("WALLET_KDS_URL turns AMD's key server off")
    from filelock import FileLock  # Slow to import, and only a download needs it.

    with FileLock(cached(path).with_name("lock")):
        return _download(_server() + path, cached(path).with_name("next-request"))


def _server() -> str:
    return os.environ.get("WALLET_KDS_URL", _SERVER).rstrip("/")


def _read_cache(
    file: Path, check: Callable[[list[Certificate]], None], *, renew: bool
) -> list[Certificate]:
    try:
        found = load_certificates([file.read_bytes()])
        check(found)
    except (FileNotFoundError, FailedCheck):
        return []
    expired = any(c.parsed.not_valid_after_utc < datetime.now(UTC) for c in found)
    return [] if expired and renew else found


def _download(url: str, turn: Path) -> bytes:
    """Asks when it is our turn. The date of the file `turn` says when, to every process."""
    deadline = time.time() + _PATIENCE
    for _ in range(_ATTEMPTS):
        wait = turn.stat().st_mtime - time.time() if turn.exists() else 0
        # A date further off than any that is set below means that the clock was put back.
        if 0 < wait <= _LONGEST_BAN:
            if time.time() + wait > deadline:
                break
            time.sleep(wait)
        try:
            status, retry_after, body = _request(url)
        finally:
            _postpone(turn, _SPACING)
        if status == 200:
            return body
        if status in (400, 404):
            raise _Unknown("key server", f"an answer at {url}", f"HTTP status {status}")
        if status != 429:
            raise Unavailable(f"AMD's key server answered {url} with HTTP status {status}")
        asked = float(retry_after) if retry_after.isdecimal() else _BACK_OFF
        _postpone(turn, min(max(asked, _SPACING), _LONGEST_BAN))
    wait = turn.stat().st_mtime - time.time()
    raise Unavailable(f"AMD's key server limits our rate: try again in {wait:.0f} s")


def _postpone(turn: Path, seconds: float) -> None:
    turn.touch()
    os.utime(turn, (time.time() + seconds,) * 2)


def _request(url: str) -> tuple[int, str, bytes]:
    import httpx  # Slow to import, and seldom needed.

    deadline = time.monotonic() + _PATIENCE
    try:
        headers = {"Accept-Encoding": "identity"}
        with httpx.stream("GET", url, headers=headers, timeout=_PATIENCE / 3) as response:
            body = b""
            for chunk in response.iter_raw():
                body += chunk
                if len(body) > MAX_FILE_SIZE or time.monotonic() > deadline:
                    raise Unavailable(f"AMD's key server sent too long an answer to {url}")
            return response.status_code, response.headers.get("Retry-After", ""), body
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise Unavailable(f"cannot reach AMD's key server at {url}: {error}") from error
