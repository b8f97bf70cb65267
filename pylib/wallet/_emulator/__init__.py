"""The host's side of the SEV-SNP emulator: QEMU's machine, the test chain, the control channel."""

from wallet._emulator.chain import EmulatedChain, test_chain
from wallet._emulator.control import Control
from wallet._emulator.machine import machine_arguments

__all__ = ["Control", "EmulatedChain", "machine_arguments", "test_chain"]
