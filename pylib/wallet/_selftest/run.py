"""Runs the checks in order, and leaves out those that an earlier failure would hang."""

from contextlib import ExitStack
from typing import Any

from wallet import _node
from wallet._errors import WalletError
from wallet._node import RunningNode, Settings, state
from wallet._selftest import small_vm, versions
from wallet._selftest.checks import IN_SMALL_VM, ON_NODE, Results, publishable
from wallet._selftest.findings import Findings
from wallet._selftest.on_node import NodeChecks
from wallet._system.progress import step

_TO_BOOT = ("launch", "entry", "cpuid", "invlpgb", "split", "svme", "vcpus")
# From this many vCPUs on, OVMF may delete the VMSA of one that is only halted.
_CPUS_THAT_NEED_HALT = 3
_NEEDS = {
    "boot": (),
    "report": ("boot",),
    "measurement": ("report",),
    # Also on a node that is up, where a trustlet that ends the VM would take others with it.
    "function": (*_TO_BOOT, "traps", "timer", "measurement"),
    "deadline": ("function",),
}


def settings_of(node: RunningNode) -> Settings:
    """How the node's machine was launched."""
    return Settings(
        cpus=node.cpus,
        memory=node.memory,
        platform="emulator" if node.emulated else "snp",
        qemu=node.qemu or Settings.qemu,
        direct_vmsa=node.direct_vmsa,
        emulator_commands=node.emulator_commands,
    )


def run(name: str, settings: Settings) -> Findings:
    """Test the node `name` and its platform if it is up, and otherwise one with `settings`."""
    if lent := _node.find(name):
        settings = settings_of(lent)
    results, log = _check_small_vm(settings)
    needs = (*_TO_BOOT, "halt") if settings.cpus >= _CPUS_THAT_NEED_HALT else _TO_BOOT
    report = None
    if not lent and (reason := results.lacking(needs)):
        results.skip(("boot",), reason)
    else:
        report = _check_node(name, settings, results)
    results.skip(ON_NODE, "it needs boot")
    return Findings(settings, results, versions.of_host(settings.qemu) | {"report": report}, log)


def _check_small_vm(settings: Settings) -> tuple[Results, str]:
    try:
        with step("checking the host's rules in a small VM"):
            transcript = small_vm.boot(settings)
    except (WalletError, OSError) as error:
        results = Results()
        results.record("launch", "fail", str(error))
        results.skip(IN_SMALL_VM, "it needs launch")
        return results, ""
    return transcript.results(), publishable(transcript.firmware)


def _check_node(name: str, settings: Settings, results: Results) -> dict[str, Any] | None:
    """Adds to `results`, and gives the versions in the node's report."""
    with ExitStack() as cleanup:
        try:
            node = cleanup.enter_context(_node.session(name, settings))
            checks = NodeChecks(node, cleanup)
        except (WalletError, OSError) as error:
            results.record("boot", "fail", str(error))
            return None
        for check in ON_NODE:
            if reason := results.lacking(_NEEDS[check]):
                results.skip((check,), reason)
                continue
            try:
                results.record(check, "pass", getattr(checks, check)())
            except (WalletError, OSError) as error:
                results.record(check, "fail", str(error))
    # The logs of a node that was booted for the test are worth keeping only if it failed.
    if node.name != name and not any(results[check].outcome == "fail" for check in ON_NODE):
        state.forget(node)
    return versions.of_report(checks.claimed, checks.verified) if checks.claimed else None
