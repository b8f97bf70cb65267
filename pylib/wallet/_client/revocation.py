"""Holds a running node's chain against AMD's revocation list, which is fetched daily and kept."""

import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from cryptography.x509 import CertificateRevocationList

from wallet._attestation import Verified
from wallet._attestation.certificates import load_certificates
from wallet._attestation.chain import CertificateChain, check_not_revoked, signed_list
from wallet._attestation.platform import CURRENT_CRL
from wallet._attestation.refusal import FailedCheck
from wallet._client import kds
from wallet._errors import Unavailable, WalletError
from wallet._system import files

# In seconds: how long a list is fresh, and the pause before asking again for one that can wait.
_FRESH = 24 * 3600
_PAUSE = 3600


def check(verified: Verified, *, required: bool) -> None:
    """Refuses a chain that the newest list to be had revokes. If `required`, it must be current."""
    chain = CertificateChain(*load_certificates(verified.chain))
    path = f"/{verified.report.signer.lower()}/v1/{verified.product}/crl"
    file = kds.cached(path)
    asked = file.with_suffix(".asked")
    held, trouble = _read(file, chain), None
    is_due = not (_is_current(held) and _is_recent(file, _FRESH))
    if (required and not _is_current(held)) or (is_due and not _is_recent(asked, _PAUSE)):
        try:
            held = _renew(path, chain)
        except (Unavailable, FailedCheck) as error:
            trouble = error
        asked.touch()
    if held is not None:
        check_not_revoked(chain, held)
    if required and not _is_current(held):
        raise Unavailable(
            f"AMD's current revocation list for {verified.product} is not to be had: "
            f"{trouble or 'the key server gave one that has expired'}. Set WALLET_KDS_URL to a "
            f'mirror that has it, or have the provider add "{CURRENT_CRL}" to `waive`'
        )


def _renew(path: str, chain: CertificateChain) -> CertificateRevocationList:
    data, file = kds.fetch(path), kds.cached(path)
    offered, held = signed_list(chain.root, data), _read(file, chain)
    # Or whoever answers could undo a revocation with the list from before it.
    if held is not None and offered.last_update_utc < held.last_update_utc:
        raise FailedCheck("CRL date", f"{held.last_update_utc} or later", offered.last_update_utc)
    files.write(file, data, "revocation list")
    return offered


def _read(file: Path, chain: CertificateChain) -> CertificateRevocationList | None:
    with suppress(WalletError):
        return signed_list(chain.root, files.read(file, "revocation list"))
    return None


def _is_current(crl: CertificateRevocationList | None) -> bool:
    end = None if crl is None else crl.next_update_utc
    return end is not None and datetime.now(UTC) <= end


def _is_recent(file: Path, seconds: float) -> bool:
    return file.exists() and 0 <= time.time() - file.stat().st_mtime < seconds
