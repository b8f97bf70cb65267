"""The emulator's control channel, on which tests read counters and play a hostile host."""

import os
import select
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from wallet._errors import WalletError
from wallet._system.locks import locked

FIFO_NAME = "emulator.control"
_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class Control:
    """The channel of the running machine whose files are in `folder`."""

    folder: Path

    def counters(self) -> dict[str, int]:
        """Exits, VMPL switches, violations and more since launch, over all vCPUs."""
        return self.command("counters")

    def command(self, name: str, *numbers: int) -> dict[str, int]:
        """Carry out one of the commands in docs/emulator.md, and return the answer's values."""
        line = " ".join([name, *(f"{number:x}" for number in numbers)])
        with locked(self.folder / f"{FIFO_NAME}.lock"):
            try:
                status, _, rest = self._exchange(line).partition(" ")
            except OSError as error:
                raise WalletError(f"no emulator is running in {self.folder}") from error
        if status != "ok":
            raise WalletError(f"the emulator refused `{line}`: {rest}")
        pairs = (word.split("=") for word in rest.split())
        return {key: int(value, 0) for key, value in pairs}

    def _exchange(self, line: str) -> str:
        with ExitStack() as stack:
            requests = self._open(stack, "in", os.O_WRONLY)
            answers = self._open(stack, "out", os.O_RDONLY)
            with suppress(BlockingIOError):  # else an interrupted caller left its answer behind
                os.read(answers, 1 << 16)
            os.write(requests, f"{line}\n".encode())
            answer = b""
            while not answer.endswith(b"\n"):
                ready, _, _ = select.select([answers], [], [], _TIMEOUT_SECONDS)
                if not ready or not (part := os.read(answers, 1024)):
                    raise WalletError(f"the emulator did not answer `{line}`")
                answer += part
        return answer.decode().strip()

    def _open(self, stack: ExitStack, end: str, flags: int) -> int:
        descriptor = os.open(self.folder / f"{FIFO_NAME}.{end}", flags | os.O_NONBLOCK)
        stack.callback(os.close, descriptor)
        return descriptor
