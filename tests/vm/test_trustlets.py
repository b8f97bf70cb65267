"""What the gate and the monitor allow a trustlet, tried with real instructions."""

import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cbor2
import pytest
from wallet import Client, FunctionError, Provider
from wallet._emulator.control import Control

# monitor/dispatch/src/layout.rs and abi/src/pal.rs.
GATE = 0xFFFF_FFFF_8000_0000
MAILBOX = GATE + 0x10_1000
GHCB = MAILBOX + 0x3000
DIRECT_MAP = 0xFFFF_8000_0000_0000
IMAGE, INPUT, INPUT_STRIDE = (1 << 39) + (16 << 30), (1 << 39) + (48 << 30), 1 << 30
MAP, PROTECT, CLOCK, READY, FINISH = ((1 << 32) + number for number in (0, 2, 7, 9, 10))
INVALID = -38


@pytest.fixture(scope="module")
def call(node, tmp_path_factory):
    """Calls a function of tenant/function.py. The node must be unharmed afterwards."""
    work = tmp_path_factory.mktemp("tenant")
    folder = shutil.copytree(Path(__file__).with_name("tenant"), work / "app")
    provider = Provider(folder, test_root=node.test_root, keys=work / "keys")
    with node.remote() as remote:
        app = provider.deploy(remote)
        violations = Control(node.folder).counters()["violations"]
        with Client(remote, app, node.test_root) as client:
            yield (
                lambda *event, timeout=None, name="tenant": (
                    client.invoke(name, list(event), timeout=timeout, receipt=False).value
                )
            )
        assert Control(node.folder).counters()["violations"] == violations
        provider.withdraw(remote)


@pytest.fixture
def assemble(tmp_path):
    def assemble(source):
        text = f".intel_syntax noprefix\n{source}\nret\n"
        subprocess.run(["as", "-o", "code.o"], input=text, text=True, cwd=tmp_path, check=True)
        subprocess.run(["objcopy", "-Obinary", "-j.text", "code.o"], cwd=tmp_path, check=True)
        return (tmp_path / "code.o").read_bytes()

    return assemble


def pal(op, *arguments):
    registers = zip(("rax", "rdi", "rsi", "rdx", "r10"), (op, *arguments), strict=False)
    return "".join(f"movabs {register}, {value}; " for register, value in registers) + "syscall; "


# Ends the request with an empty cause, and without the LibOS.
FAIL_AT_ONCE = ".rept 4; push 0; .endr; push 1; mov rdi, rsp; " + pal(FINISH)


def test_a_function_runs_in_ring_3(call, assemble):
    assert call("execute", assemble("mov eax, cs; and eax, 3")) == 3
    assert call("signal_of", assemble("mov al, [rsp]")) == 0


@pytest.mark.parametrize("address", [GATE, MAILBOX, GHCB, DIRECT_MAP + (1 << 32), 2 << 39, 1 << 63])
def test_no_address_of_the_gate_or_of_other_frames_can_be_used(call, assemble, address):
    for source in ("mov al, [rdi]", "mov [rdi], al", "jmp rdi"):
        assert call("signal_of", assemble(source), address) == signal.SIGSEGV


@pytest.mark.parametrize(
    "source",
    [
        "mov rax, cr3",
        "cli",
        "hlt",
        "out 0x80, al",
        "mov ecx, 0xC0010130; wrmsr",
        "swapgs",
        "int 28",
        "pvalidate",
        "rmpadjust",
    ],
)
def test_a_privileged_instruction_faults(call, assemble, source):
    assert call("signal_of", assemble(source)) in (signal.SIGSEGV, signal.SIGILL)


@pytest.mark.parametrize("source", ["1: rep; vmmcall; jmp 1b", "vmmcall"])
def test_calling_the_host_kills_the_trustlet_alone(call, assemble, source):
    with pytest.raises(FunctionError, match="calls the host"):
        call("execute", assemble(source))
    assert call("execute", assemble("mov eax, 7")) == 7


def test_forged_pal_calls_gain_nothing(call, assemble):
    for source in (
        pal(MAP, GATE, 4096, 3, -1),
        pal(MAP, 1 << 30, 4096, 1, 1 << 40),
        pal(PROTECT, DIRECT_MAP, 4096, 3),
        pal(CLOCK, MAILBOX),
        pal(FINISH, GATE),
    ):
        assert call("execute", assemble(source)) == INVALID
    with pytest.raises(FunctionError, match="sealed during a request"):
        call("execute", assemble(pal(READY)))
    leak = f"push 0; push 0; push 64; movabs rax, {MAILBOX}; push rax; push 0; mov rdi, rsp; "
    with pytest.raises(FunctionError, match="not in its memory"):
        call("execute", assemble(leak + pal(FINISH)))


def test_a_write_to_the_zygotes_image_stays_in_its_request(call, assemble):
    read = f"movabs rdi, {IMAGE}; mov rax, [rdi]; "
    write = pal(PROTECT, IMAGE, 4096, 3) + read + "not qword ptr [rdi]; "
    # The LibOS reads this word too, so the request ends before it runs again.
    with pytest.raises(FunctionError, match=r"^tenant failed with RuntimeFailure in request \w+$"):
        call("execute", assemble(write + FAIL_AT_ONCE))
    assert call("execute", assemble(read)).to_bytes(8, "little") == b"WALLETAR"


def test_a_stage_gets_its_object_and_not_the_bytes_beside_it(call, assemble):
    event = cbor2.dumps(["peek", INPUT, 4096])
    finish = f"push 0; push 0; push {len(event)}; lea rax, [rip + 1f]; push rax; push 0; "
    data = f'.ascii "secret"; 1: .byte {", ".join(map(str, event))}; .ascii "secret"'
    page = call("execute", assemble(f"{finish} mov rdi, rsp; {pal(FINISH)} {data}"), name="pair")
    assert page.strip(b"\0") == event.strip(b"\0")


def test_the_objects_of_an_earlier_request_are_gone(call, assemble):
    # The last stage has two inputs, and a request has one.
    assert call("same", ["same", "same"], name="fan") == "same"
    assert call("signal_of", assemble("mov al, [rdi]"), INPUT) == 0
    assert call("signal_of", assemble("mov al, [rdi]"), INPUT + INPUT_STRIDE) == signal.SIGSEGV


def test_each_request_starts_from_the_snapshot_even_beside_another(call):
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda value: call("swap", value, 0.5), "abcdef"))
    for value, (before, after, _) in zip("abcdef", results, strict=True):
        assert before == ["snapshot", "snapshot", []]
        assert after == [value, value, [value]]
    assert len({number for *_, number in results}) == len(results)


def test_no_register_passes_to_the_next_request(call, assemble):
    # Nothing on the way to a handler uses these, so only the gate can have reset them.
    read = "vextractf128 xmm0, ymm15, 1; movq rax, xmm0; rdgsbase rcx; or rax, rcx; "
    read += "mov ecx, es; or rax, rcx; "
    read += "push 0; fnstcw [rsp]; pop rcx; xor ecx, 0x37F; or rax, rcx; "
    write = "vpcmpeqb ymm15, ymm15, ymm15; wrgsbase rsp; mov ecx, ss; mov es, ecx; "
    write += "push 0x27F; fldcw [rsp]; pop rcx; "
    assert call("execute", assemble(write + read)) != 0
    for _ in range(3):
        with pytest.raises(FunctionError):
            call("execute", assemble(write + FAIL_AT_ONCE))
        assert call("execute", assemble(read)) == 0


def test_no_page_passes_to_the_next_request(call):
    for _ in range(2):
        call("litter", 4 << 20)
        assert call("scavenge", 8 << 20) == 0


def test_registers_survive_preemption_and_a_change_of_vcpu(call, assemble):
    spin = """
        vmovq xmm9, rdi; vpbroadcastq ymm9, xmm9; push rdi; fild qword ptr [rsp]
        mov ecx, 100000000; std
        1: dec ecx; jnz 1b
        fistp qword ptr [rsp]; pop r8
        pushfq; pop rax; cld; and eax, 0x400; add rax, r8
        vextractf128 xmm0, ymm9, 1; vmovq rcx, xmm0; add rax, rcx
    """
    code = assemble(spin)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda n: call("execute", code, n), (1, 2, 3))) == [1026, 1028, 1030]


@pytest.mark.parametrize("source", ["1: jmp 1b", "1: mov eax, 39; syscall; jmp 1b"])
def test_spinning_on_every_vcpu_stalls_nobody_and_ends_at_the_deadline(call, assemble, source):
    spin, answer = assemble(source), assemble("mov eax, 7")
    with ThreadPoolExecutor(2) as pool:
        spinners = [pool.submit(call, "execute", spin, timeout=8) for _ in range(2)]
        served = 0
        while not any(spinner.done() for spinner in spinners):
            served += call("execute", answer) == 7
        for spinner in spinners:
            with pytest.raises(FunctionError, match="deadline"):
                spinner.result()
    assert served >= 2


def test_a_memory_bomb_meets_the_limit(call):
    with pytest.raises(FunctionError, match="memory limit"):
        call("hoard")


def test_a_fork_bomb_meets_a_limit(call):
    with pytest.raises(FunctionError, match=r"memory limit|temporarily unavailable"):
        call("multiply")
