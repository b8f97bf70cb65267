"""Verifies SEV-SNP attestation reports. This path is offline and imports only `cryptography`."""

from wallet._attestation.report import Report
from wallet._attestation.tcb import Tcb
from wallet._attestation.verify import Expectations, Verified, verify_report

__all__ = ["Expectations", "Report", "Tcb", "Verified", "verify_report"]
