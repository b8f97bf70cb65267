"""The cvm baseline: a fresh confidential VM with no monitor, which attests and runs a function."""

import select
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import cbor2

from wallet._attestation import Expectations, verify_report
from wallet._attestation.launch import launch_digest
from wallet._build import firmware, guest_kernel
from wallet._emulator import machine_arguments, test_chain
from wallet._errors import WalletError
from wallet._formats import crypto
from wallet._formats.records import PUBLIC_KEY
from wallet._lab.bench import baseline, roots
from wallet._node import qemu
from wallet._system.tools import run

# Little memory, one vCPU, few bounce buffers and `kernelcore` make the quickest boot.
MEMORY = 512 << 20
_KERNEL_ARGUMENTS = "kernelcore=256M swiotlb=1024 nr_cpus=1"
_UNUSED_DRIVERS = ("*failover*", "*virtio_net*")
_BOOT_SECONDS = 600


class Cvm:
    """The files of a VM that runs the function in `root`, made in the new folder `folder`."""

    def __init__(self, root: Path, folder: Path) -> None:
        self._folder, self._stock = folder, guest_kernel.stock()
        self._igvm = folder / "plain.igvm"
        folder.mkdir()
        pack = ["cargo", "run", "--quiet", "--release", "-p", "wallet-igvm", "--", "plain"]
        run(*pack, "--ovmf", self._stock / "OVMF.fd", "--output", self._igvm, cwd=firmware.CHECKOUT)
        self._measurement = launch_digest(self._igvm.read_bytes())
        roots.make_ext4(root, folder / "root.ext4", 0, roots.size(root))

        initrd = folder / "initrd.root"
        for name in ("dev", "proc", "root"):
            (initrd / name).mkdir(parents=True)
        unused = shutil.ignore_patterns(*_UNUSED_DRIVERS)
        shutil.copytree(self._stock / "modules", initrd / "modules", ignore=unused)
        shutil.copy(self._stock / "busybox", initrd)
        shutil.copyfile(Path(__file__).with_name("cvm_init.sh"), initrd / "init")
        (initrd / "init").chmod(0o755)
        archive = "./busybox find . | ./busybox cpio -o -H newc -R 0:0 >../initrd"
        run(initrd / "busybox", "sh", "-o", "pipefail", "-c", archive, cwd=initrd)

    def start(self) -> dict[str, float]:
        """Boot it and make one request. Gives the seconds of each phase."""
        logs = [self._folder / f"{name}.log" for name in ("qemu", "emulator", "guest")]
        for log in logs:
            log.write_text("")
        with ExitStack() as stack:
            line, far = map(stack.enter_context, socket.socketpair())
            machine = subprocess.Popen(
                self._command(far.fileno()),
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stderr=stack.enter_context(logs[0].open("w")),
                pass_fds=[far.fileno()],
            )
            stack.callback(machine.wait)
            stack.callback(machine.kill)
            far.close()
            try:
                # The emulator's own start is no part of a real host's, so the clock waits for it.
                while "digest" not in logs[1].read_text() and machine.poll() is None:
                    time.sleep(0.01)
                return self._converse(line.fileno())
            except (EOFError, OSError) as error:
                ends = "\n".join(log.read_text(errors="replace")[-1500:] for log in logs)
                raise WalletError(f"the cvm baseline failed: {error}\n{ends}") from error

    def _converse(self, line: int) -> dict[str, float]:
        def receive() -> tuple[bytes, float]:
            if not select.select([line], [], [], _BOOT_SECONDS)[0]:
                raise TimeoutError(f"it was silent for {_BOOT_SECONDS} s")
            return baseline.receive(line)[1], time.perf_counter() - launched

        launched, chain, key = time.perf_counter(), test_chain(), crypto.generate_key()
        ours = crypto.public_bytes(key)
        hello, ready = receive()
        baseline.send(line, baseline.frame(ours))
        evidence, _ = receive()
        theirs, report = evidence[:PUBLIC_KEY], evidence[PUBLIC_KEY:]
        binding = crypto.digest(ours, theirs).ljust(64, b"\0")
        verify_report(
            report,
            [chain.certificate_table()],
            Expectations(measurements=[self._measurement], report_data=binding),
            at=datetime.now(UTC),
            test_root=chain.root.read_bytes(),
        )
        session, attested = baseline.agree(key, theirs), time.perf_counter() - launched
        baseline.send(line, session.seal(baseline.REQUEST, 0, None))
        reply, answered = receive()
        session.open(baseline.REPLY, 0, reply)
        uptime = cbor2.loads(hello)
        return {
            "firmware": ready - uptime["ready"],
            "kernel": uptime["init"],
            "runtime": uptime["ready"] - uptime["init"],
            "attestation": attested - ready,
            "request": answered - attested,
        }

    def _command(self, line: int) -> list[str]:
        machine = machine_arguments(
            firmware.locate().emulator,
            self._igvm,
            cpus=1,
            memory=MEMORY,
            low_memory=MEMORY // 2,
            folder=self._folder,
        )
        kernel = " ".join([*qemu._KERNEL_ARGUMENTS, _KERNEL_ARGUMENTS, qemu._clock_arguments()])
        return [
            *("setpriv", "--pdeathsig", "KILL", qemu.PROGRAM, *machine),
            *("-display", "none", "-no-reboot", "-no-user-config"),
            *("-kernel", str(self._stock / "vmlinuz"), "-initrd", "initrd", "-append", kernel),
            *("-drive", "if=none,id=root,format=raw,readonly=on,file=root.ext4"),
            *("-device", f"virtio-blk-pci,drive=root,num-queues=1,{qemu._VIRTIO}"),
            *("-chardev", f"socket,id=line,fd={line}"),
            # The second port would share its interrupt with the emulator's control channel.
            *("-serial", "file:guest.log", "-device", "isa-serial,index=2,chardev=line"),
        ]
