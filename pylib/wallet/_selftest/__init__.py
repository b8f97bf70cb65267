"""Checks whether a host keeps the rules that Wallet depends on, from launch to a receipt."""

from wallet._selftest.findings import Findings
from wallet._selftest.run import run, settings_of

__all__ = ["Findings", "run", "settings_of"]
