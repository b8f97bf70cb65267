"""Makes monitor calls through the driver, or past it from pages whose addresses it knows."""

import mmap
import os
import struct
import time

from wallet.guest._device import VERSION, Answer, Device, Op, Status

from testkit.guest.kernel import WALLET, Kernel
from testkit.guest.linux import physical_pages

MAP_LOCKED = 0x2000
# A page list's address, an offset and a length.
Buffer = tuple[int, int, int]
# The status's name, the output and the message.
RawAnswer = tuple[str, bytes, str]


class Caller(Kernel):
    """Has the handles of an app's snapshot, and of a trustlet that was made from it."""

    def __init__(self, snapshot: int = 0, trustlet: int = 0) -> None:
        super().__init__()
        self.snapshot, self.trustlet = snapshot, trustlet
        self.pages = mmap.mmap(-1, 8 * 4096, flags=mmap.MAP_SHARED | mmap.MAP_POPULATE | MAP_LOCKED)
        self._addresses = physical_pages(self.pages)
        self.call_page, self.in_list, self.out_list, self.input, self.output = self._addresses[:5]
        self.words, self._device = memoryview(self.pages).cast("Q"), Device()

    def place(self, address: int) -> int:
        """Where in `pages` a physical address is."""
        return self._addresses.index(address - address % 4096) * 4096 + address % 4096

    def lay_out(
        self,
        op: int,
        handle: int = 0,
        data: bytes = b"",
        argument: int = 0,
        source: int | None = None,
        target: int | None = None,
        input: Buffer | None = None,
        output: Buffer | None = None,
    ) -> None:
        """`source` and `target` replace the first page of the input and of the output's four."""
        source = self.input if source is None else source
        target = self.output if target is None else target
        start = self.place(self.input)
        self.pages[start : start + len(data)] = data
        self.words[self.place(self.in_list) // 8] = source
        struct.pack_into("<4Q", self.pages, self.place(self.out_list), target, *self._addresses[5:])
        input = input or (self.in_list, 0, len(data))
        output = output or (self.out_list, 0, 4 * 4096)
        struct.pack_into(
            "<2I11Q",
            self.pages,
            0,
            VERSION,
            op,
            handle,
            argument,
            *input,
            *output,
            time.time_ns(),
            0,
            0,
        )

    def send(self) -> RawAnswer:
        assert self.svsm(WALLET, 0, self.call_page)[0] == 0
        reply = struct.unpack_from("<IIQQ8x216sI", self.pages, 0x100)
        status, _, _, written, message, self.record = reply
        output = self.pages[self.place(self.output) :][self.record : written]
        return Status(status).name, output, message.rstrip(b"\0").decode()

    def raw(self, *arguments, **options) -> RawAnswer:
        self.lay_out(*arguments, **options)
        return self.send()

    def call(self, op: Op, handle: int = 0, data: bytes = b"", room: int = 1 << 14) -> Answer:
        return self._device.call(op, handle, 0, data, room)

    def run(self, answer: Answer, until: Status = Status.DONE, room: int = 1 << 14) -> bytes:
        """Goes on with the trustlet's request."""
        while answer.status is not until:
            assert answer.status in (Status.AGAIN, Status.SLEEP), answer
            time.sleep(answer.value / 1e9)
            answer = self.call(Op.RUN, self.trustlet, room=room)
        return answer.output

    def find_snapshot(self, app: bytes) -> tuple[int, int]:
        """The snapshot that the agent has made for `app`, and a new trustlet of it."""
        # Handles count up, and a trustlet's statement names its app.
        for handle in range(self.create_zygote(), 0, -1):
            if app in self.call(Op.ATTEST, handle, bytes(32)).output:
                made = self.call(Op.CREATE_TRUSTLET, handle)
                if made.status is Status.DONE:
                    return handle, made.value
        raise LookupError(f"the monitor has no snapshot of app {app.hex()}")

    def create_zygote(self) -> int:
        """One that is never filled."""
        return self.call(Op.CREATE_ZYGOTE, data=b"WALLETZY" + struct.pack("<II304x", 1, 1)).value

    def serve_on(self, cpu: int, request: bytes) -> bytes:
        os.sched_setaffinity(0, [cpu])
        return self.run(self.call(Op.INVOKE, self.trustlet, request))

    def start(self, request: bytes) -> None:
        """Runs `request` until its function sleeps."""
        self.run(self.call(Op.INVOKE, self.trustlet, request), until=Status.SLEEP)

    def finish(self) -> bytes:
        return self.run(self.call(Op.RUN, self.trustlet))

    def park(self) -> None:
        self.call(Op.PARK, self.trustlet)

    def release(self) -> int:
        return self.call(Op.RELEASE).value
