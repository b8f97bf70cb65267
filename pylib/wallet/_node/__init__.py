"""Nodes on this machine: confidential VMs in QEMU, on the SEV-SNP emulator."""

from wallet._node.launch import booted, session, up
from wallet._node.settings import Settings
from wallet._node.state import DEFAULT, RunningNode, find, require, running

__all__ = [
    "DEFAULT",
    "RunningNode",
    "Settings",
    "booted",
    "find",
    "require",
    "running",
    "session",
    "up",
]
