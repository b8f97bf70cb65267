"""The checks of a booted node. Each returns what it found, or raises WalletError."""

import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from wallet._attestation import Report, Verified, launch
from wallet._attestation.platform import WAIVERS, Platform, listed
from wallet._attestation.refusal import FailedCheck
from wallet._build.firmware import locate
from wallet._client.app import App
from wallet._client.client import Client
from wallet._client.evidence import Appraiser
from wallet._errors import FunctionError, WalletError
from wallet._formats.messages import EVIDENCE
from wallet._formats.records import NONCE
from wallet._node import RunningNode
from wallet._provider.provider import Provider

_T = TypeVar("_T")

_NAME = "selftest"
_SOURCE = """\
def handler(event):
    while event == "spin":
        pass
    return event[::-1]
"""
_DEADLINE_SECONDS = 2
# How long a request with that deadline may take. Its start and a busy node add to it.
_ENDED_SECONDS = (_DEADLINE_SECONDS / 2, 30)
_ANSWER_SECONDS = 60
_COLD_START_SECONDS = 360


class NodeChecks:
    """The methods are named as the checks, and run in that order. `cleanup` withdraws their app."""

    def __init__(self, node: RunningNode, cleanup: ExitStack) -> None:
        self._node, self._cleanup = node, cleanup
        self._remote = cleanup.enter_context(node.remote())
        self._igvm = Path(node.firmware or locate().igvm).read_bytes()
        self._firmware = launch.firmware_measurement(self._igvm)
        self.claimed: Report | None = None
        self.verified: Verified | None = None

    def boot(self) -> str:
        count = ["grep", "-c", "^processor", "/proc/cpuinfo"]
        done = _within(_ANSWER_SECONDS, lambda: self._node.run(count))
        online = done.stdout.decode(errors="replace").strip()
        found = f"{online} of {self._node.cpus} vCPUs online"
        if online != str(self._node.cpus):
            raise WalletError(found)
        return found

    def report(self) -> str:
        nonce = os.urandom(NONCE)
        evidence = self._remote.attest_monitor(nonce)
        fields = EVIDENCE.decode(evidence, "evidence")
        self.claimed = Report.parse(fields["report"])
        if fields["nonce"] != nonce:
            raise WalletError("the report answers another nonce")
        # The test's app holds no secret, and a host that lacks a fix can still be tested.
        platform = Platform((self._firmware,), waive=WAIVERS)
        appraiser = Appraiser(self._remote, platform, self._node.test_root)
        try:
            self.verified = appraiser.appraise(evidence).verified
        except FailedCheck as refusal:
            # The verifier looks at that last, and it is the next check's.
            if refusal.check != "measurement":
                raise
        found = f"a fresh report chains to {'the test' if self._node.emulated else 'an AMD'} root"
        if self.verified and self.verified.under_floor:
            found += f". Apps refuse it as under the floor: {listed(self.verified.under_floor)}"
        return found

    def measurement(self) -> str:
        cpus, direct = self._node.cpus, self._node.direct_vmsa
        expected = "a direct VMSA" if direct else f"{cpus} vCPU{'s' * (cpus > 1)}"
        if self.verified:
            digest = self.verified.report.measurement
            if digest == self._digest(cpus, direct):
                return f"it is the one derived for this firmware with {expected}"
            if digest == self._digest(1, direct):
                return "it is the one derived for this firmware on a host that measures one VMSA"
        raise WalletError(
            f"it is not the one derived for this firmware with {expected}. The host launches "
            "something else, which may give it VMPL-0: accept no digest from it"
        )

    def function(self) -> str:
        app, client = self._deployed
        event = os.urandom(6).hex()
        result = _within(_COLD_START_SECONDS, lambda: client.invoke(_NAME, event))
        if result.value != event[::-1] or result.receipt is None:
            raise WalletError("the function gave a wrong result, or no receipt")
        result.receipt.verify(app, input=event, output=result.value, test_root=self._node.test_root)
        return "it ran, and its receipt verified"

    def deadline(self) -> str:
        _, client = self._deployed
        earliest, latest = _ENDED_SECONDS
        started = time.monotonic()
        try:
            _within(latest, lambda: client.invoke(_NAME, "spin", timeout=_DEADLINE_SECONDS))
        except FunctionError as error:
            if "past its deadline" not in str(error):
                raise
        else:
            raise WalletError("a function that spins returned")
        took = time.monotonic() - started
        found = f"a function that spins, given {_DEADLINE_SECONDS} s, was ended after {took:.1f} s"
        if took < earliest:
            raise WalletError(found)
        return found

    def _digest(self, cpus: int, direct_vmsa: bool) -> bytes:
        launched = launch.for_host(self._igvm, cpus, direct_vmsa=direct_vmsa)
        return launch.launch_digest(launched, cpus)

    @cached_property
    def _deployed(self) -> tuple[App, Client]:
        return self._cleanup.enter_context(self._deploy())

    @contextmanager
    def _deploy(self) -> Iterator[tuple[App, Client]]:
        """An app with keys of its own, so that it replaces no other."""
        root = self._node.test_root
        with tempfile.TemporaryDirectory(prefix="wallet-selftest-") as name:
            folder = Path(name)
            (folder / "function.py").write_text(_SOURCE)
            (folder / "wallet.toml").write_text(
                f'version = 1\n[platform]\nmonitors = ["{self._firmware.hex()}"]\n'
                f"waive = {list(WAIVERS)}\n"
                f'[functions.{_NAME}]\npath = "function.py"\n'
            )
            provider = Provider(folder, test_root=root, keys=folder / "app.key", throwaway=True)
            try:
                app = provider.deploy(self._remote)
                with Client(self._remote, app, root) as client:
                    yield app, client
            finally:
                # A node that is gone has lost the app too, and a check has said so.
                with suppress(WalletError):
                    provider.withdraw(self._remote)


def _within(seconds: float, call: Callable[[], _T]) -> _T:
    """A client leaves deadlines to the monitor, which on a faulty host may never run again."""
    future: Future[_T] = Future()

    def work() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    try:
        return future.result(seconds)
    except TimeoutError:
        raise WalletError(f"the node had not answered after {seconds:g} s") from None
