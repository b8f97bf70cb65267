"""The C header and the Python layouts say what abi/src/call.rs says."""

import re
import struct
import subprocess

from wallet._build.firmware import CHECKOUT
from wallet.guest import _device

RUST = re.sub(r"//.*", "", (CHECKOUT / "abi/src/call.rs").read_text())


def rust_constant(name):
    value, _, shift = re.search(rf"pub const {name}: \w+ = (.*);", RUST)[1].partition("<<")
    return int(value, 0) << int(shift or 0)


def rust_enum(name):
    variants = re.findall(
        r"(\w+) = (\d+),", re.search(rf"pub enum {name} {{(.*?)}}", RUST, re.S)[1]
    )
    assert variants
    return {re.sub(r"(?<=.)(?=[A-Z])", "_", key).upper(): int(value) for key, value in variants}


def rust_struct(name):
    """(name, offset, size) of each field. These structs derive IntoBytes, so have no padding."""
    fields, offset = [], 0
    body = re.search(rf"pub struct {name} {{(.*?)}}", RUST, re.S)[1]
    for field, kind in re.findall(r"pub (\w+): (.*),", body):
        fields.append((field, offset, rust_size(kind)))
        offset += rust_size(kind)
    assert fields
    return fields


def rust_size(kind):
    if array := re.fullmatch(r"\[u8; (\d+)\]", kind):
        return int(array[1])
    return {"u32": 4, "u64": 8}.get(kind) or sum(size for _, _, size in rust_struct(kind))


def python_struct(formats):
    sizes = [struct.calcsize(f"={each}") for each in formats.values()]
    return [(name, sum(sizes[:index]), sizes[index]) for index, name in enumerate(formats)]


def layout_facts(name, fields):
    yield f"sizeof(struct {name}) == {sum(size for _, _, size in fields)}"
    for field, offset, size in fields:
        yield f"__builtin_offsetof(struct {name}, {field}) == {offset}"
        yield f"sizeof(((struct {name} *)0)->{field}) == {size}"


def assert_in_c(facts):
    source = '#include "wallet.h"\n' + "".join(f'_Static_assert({f}, "{f}");\n' for f in facts)
    command = ["gcc", "-fsyntax-only", "-I", CHECKOUT / "guest-kmod", "-xc", "-"]
    done = subprocess.run(command, input=source, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr


def test_the_c_header_matches_rust():
    constants = ("PROTOCOL", "VERSION", "REPLY_OFFSET", "MAX_BUFFER", "MAX_RELEASED")
    facts = [f"WALLET_{name} == {rust_constant(name)}" for name in constants]
    for name in ("Op", "Status", "Cause"):
        facts += [f"WALLET_{name.upper()}_{key} == {n}" for key, n in rust_enum(name).items()]
    for name in ("Buffer", "Clock", "Call", "Reply"):
        facts += layout_facts(f"wallet_{name.lower()}", rust_struct(name))
    assert_in_c(facts)


def test_python_matches_rust():
    assert {op.name: op.value for op in _device.Op} == rust_enum("Op")
    assert {status.name: status.value for status in _device.Status} == rust_enum("Status")
    assert {cause.name: cause.value for cause in _device.Cause} == rust_enum("Cause")
    assert python_struct(_device.REPLY) == rust_struct("Reply")
    info = [(name, 8 * index, 8) for index, name in enumerate(_device.Info._fields)]
    assert info == rust_struct("Info")
    for name in ("VERSION", "MAX_ANSWER"):
        assert getattr(_device, name) == rust_constant(name)


def test_python_matches_the_ioctl():
    fields = python_struct(_device.REQUEST | {"reply": "".join(_device.REPLY.values())})
    facts = layout_facts("wallet_request", fields)
    assert_in_c([*facts, f"WALLET_IOCTL_CALL == {_device.IOCTL_CALL}U"])
