"""Finds the files that `make firmware` leaves in build/firmware/."""

from dataclasses import dataclass
from pathlib import Path

from wallet._errors import WalletError

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries here what it needs of the checkout, laid out alike (see hatch_build.py).
SHIPPED = PACKAGE / "_shipped"
CHECKOUT = SHIPPED if SHIPPED.is_dir() else PACKAGE.parents[1]


@dataclass(frozen=True)
class Firmware:
    """A folder of built firmware. Asking for a file that is missing says how to build it."""

    folder: Path

    @property
    def igvm(self) -> Path:
        """What a host launches: the monitor, the gate and OVMF."""
        return self._file("wallet.igvm")

    @property
    def emulator(self) -> Path:
        return self._file("wallet-emulator")

    @property
    def libos(self) -> Path:
        return self._file("wallet-libos")

    @property
    def io(self) -> Path:
        """The program of an I/O trustlet."""
        return self._file("wallet-io")

    @property
    def provided(self) -> Path:
        """The program that serves Lambda's Runtime API to a function's `bootstrap`."""
        return self._file("wallet-provided")

    @property
    def monitor(self) -> Path:
        """The monitor as an ELF file, with its symbols."""
        return self._file("wallet-monitor")

    @property
    def gate(self) -> Path:
        """The gate as an ELF file, with its symbols."""
        return self._file("wallet-gate")

    @property
    def simulator(self) -> Path:
        return self._file("wallet-sim")

    def _file(self, name: str) -> Path:
        path = self.folder / name
        if not path.is_file() and CHECKOUT == SHIPPED:
            raise WalletError(f"this installation lacks {name}: install without WALLET_CLIENT_ONLY")
        if not path.is_file():
            raise WalletError(f"{path} is not built: run `make` in {CHECKOUT}")
        return path


def locate() -> Firmware:
    """The current build."""
    return Firmware(CHECKOUT / "build/firmware")
