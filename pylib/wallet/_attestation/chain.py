"""Checks the path from a report's signer to a trusted root: signatures, dates and revocation."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509 import CertificateRevocationList

from wallet._attestation.certificates import Certificate, load_crl
from wallet._attestation.refusal import FailedCheck

# The SHA-256 of each ARK certificate. All trust in real hardware starts here.
AMD_ROOTS = {
    bytes.fromhex("69d063b45344d26a2e94e1f4210de49ef555308287d4c174445c95639a540bcd"): "Milan",
    bytes.fromhex("4c6598d19c18719c5dfd4a7d335f674e5bfe1d8f800cea2cf270c10d103db2f1"): "Genoa",
    bytes.fromhex("1f084161a44bb6d93778a904877d4819cafa5d05ef4193b2ded9dd9c73dd3f6a"): "Turin",
}


class CertificateChain(NamedTuple):
    """AMD's chains have exactly three links: VCEK or VLEK, ASK or ASVK, and ARK."""

    signer: Certificate
    intermediate: Certificate
    root: Certificate

    @property
    def emulated(self) -> bool:
        return self.root.fingerprint not in AMD_ROOTS

    @property
    def product(self) -> str:
        return self.signer.product() if self.emulated else AMD_ROOTS[self.root.fingerprint]


def build_chain(
    signer: Certificate, certificates: Sequence[Certificate], test_root: Certificate | None
) -> CertificateChain:
    """The chain of valid signatures from `signer` to one of AMD's roots or to `test_root`."""
    pool = [*certificates, test_root] if test_root else certificates
    intermediates = _issuers(signer, pool)
    chains = [
        CertificateChain(signer, intermediate, root)
        for intermediate in intermediates
        for root in pool
        if intermediate.is_issued_by(root) and root.der != intermediate.der
    ]
    if not chains:
        raise _no_issuer(intermediates[0], pool)
    for chain in chains:
        if not chain.emulated or (test_root and chain.root.der == test_root.der):
            return chain
    expected = f"one of AMD's roots ({', '.join(AMD_ROOTS.values())})"
    if test_root:
        expected += f" or the test root with SHA-256 {test_root.fingerprint.hex()}"
    else:
        expected += ", as no test root for an emulated platform was passed"
    root = chains[0].root
    found = f"another root, named {root.name}, with SHA-256 {root.fingerprint.hex()}"
    raise FailedCheck("root", expected, found)


def check_validity(chain: CertificateChain, at: datetime) -> None:
    """Refuses a chain with a link that is not valid at the time `at`."""
    for link in chain:
        start, end = link.parsed.not_valid_before_utc, link.parsed.not_valid_after_utc
        if not start <= at <= end:
            raise FailedCheck(
                "validity",
                f"{link.name} to be valid at {at.isoformat(timespec='seconds')}",
                f"it valid from {start.isoformat()} to {end.isoformat()}",
            )


def check_revocation(chain: CertificateChain, crls: Sequence[bytes], at: datetime) -> None:
    """Refuses a chain that `crls` revoke, or that none of them speaks for at the time `at`.

    The root's list revokes intermediates. Signers all share one serial number, and AMD retires
    them by raising the TCB instead.
    """
    root, issuers = chain.root, [load_crl(crl)[0] for crl in crls]
    if root.name not in issuers:
        raise FailedCheck("CRL issuer", root.name, ", ".join(issuers))
    own = (crl for crl, issuer in zip(crls, issuers, strict=True) if issuer == root.name)
    lists = [signed_list(root, crl) for crl in own]
    for crl in lists:
        check_not_revoked(chain, crl)
    ends = [crl.next_update_utc for crl in lists if crl.next_update_utc]
    if not ends or max(ends) < at:
        raise FailedCheck(
            "CRL validity",
            f"a list that is current at {at.isoformat(timespec='seconds')}",
            f"one that expired on {max(ends).isoformat()}" if ends else "one with no end date",
        )


def signed_list(root: Certificate, data: bytes) -> CertificateRevocationList:
    """The revocation list in `data`, if `root` signed it."""
    _, crl = load_crl(data)
    if not (isinstance(root.key, rsa.RSAPublicKey) and crl.is_signature_valid(root.key)):
        raise FailedCheck("CRL signature", f"a signature by {root.name}", "one that is not")
    return crl


def check_not_revoked(chain: CertificateChain, crl: CertificateRevocationList) -> None:
    """No date counts here: whoever stole a key can backdate what it signs."""
    serial = chain.intermediate.parsed.serial_number
    if entry := crl.get_revoked_certificate_by_serial_number(serial):
        raise FailedCheck(
            "revocation",
            f"{chain.intermediate.name} (serial {serial:#x}) not to be revoked",
            f"it revoked on {entry.revocation_date_utc.isoformat()}",
        )


def _issuers(subject: Certificate, pool: Sequence[Certificate]) -> list[Certificate]:
    if issuers := [issuer for issuer in pool if subject.is_issued_by(issuer)]:
        return issuers
    raise _no_issuer(subject, pool)


def _no_issuer(subject: Certificate, pool: Sequence[Certificate]) -> FailedCheck:
    expected = f"the certificate of {subject.issuer_name}, which signed {subject.name}"
    if any(other.name == subject.issuer_name for other in pool):
        return FailedCheck("chain", expected, "one of that name that is not the authority that did")
    return FailedCheck("chain", expected, "only " + ", ".join(sorted({c.name for c in pool})))
