"""Monitor calls with addresses, ranges and handles that the monitor must refuse."""

import os
import struct

from wallet.guest._device import Op, Status

from testkit.guest.caller import Caller
from testkit.guest.core_calls import (
    CREATE_VCPU,
    GUEST_SECRETS,
    PVALIDATE,
    REMAP_CA,
    core,
    pvalidate,
)
from testkit.guest.kernel import WALLET

TOP = (1 << 64) - 1
NO_MEMORY = 60 << 30
AP_CREATION = 0x8000_0013


def name_pages(caller: Caller, targets: list[int], withdrawal: bytes, probe: bytes) -> tuple:
    """Names each of `targets` wherever a call takes a page, while a request is under way.

    Gives the number of monitor calls, their distinct answers, the distinct codes of the SVSM
    calls, and the request's reply.
    """
    call, raw, scratch = caller.call, caller.raw, caller.scratch
    snapshot, trustlet = caller.snapshot, caller.trustlet
    zygote = caller.create_zygote()
    idle = call(Op.CREATE_TRUSTLET, snapshot).value
    handles = range(snapshot, 0, -1)
    sealed = next(it for it in handles if "bundle" in call(Op.CREATE_FUNCTION, it).message)
    caller.run(call(Op.RUN, trustlet, room=0), until=Status.NEED_BUFFER, room=0)
    readers = [
        (Op.ATTEST_MONITOR, 0, 32),
        (Op.LOAD_POLICY, 0, 99),
        (Op.OPEN_CHANNEL, 0, 99),
        (Op.JOURNAL, 0, 99),
        (Op.CREATE_ZYGOTE, 0, 320),
        (Op.FILL_ZYGOTE, zygote, 1 << 16),
        (Op.ATTEST, idle, 32),
        (Op.CREATE_FUNCTION, sealed, 999),
        (Op.CREATE_TRUSTLET, snapshot, 8),
        (Op.INVOKE, idle, 999),
    ]
    writers = [
        (Op.INFO, 0, b""),
        (Op.ATTEST_MONITOR, 0, bytes(32)),
        (Op.ATTEST, idle, bytes(32)),
        (Op.LOAD_POLICY, 0, withdrawal),
        (Op.OPEN_CHANNEL, 0, probe),
        (Op.RUN, trustlet, b""),
    ]
    answers, codes = [], []
    for page in targets:
        for op, handle, length in readers:
            answers.append(raw(op, handle, source=page, input=(caller.in_list, 0, length)))
            answers.append(raw(op, handle, input=(page, 0, length)))
        for op, handle, data in writers:
            answers.append(raw(op, handle, data, target=page))
            answers.append(raw(op, handle, data, output=(page, 0, 1 << 14)))
        assert raw(Op.DONATE, argument=page >> 21 << 21)[0] == "INVALID"
        codes.append(caller.svsm(WALLET, 0, page)[0])
        if page != NO_MEMORY:
            codes += [pvalidate(caller, page | validate) for validate in (0, 4)]
        codes += [
            core(caller, REMAP_CA, page),
            core(caller, PVALIDATE, page),
            core(caller, CREATE_VCPU, page, scratch),
            core(caller, CREATE_VCPU, scratch, page),
        ]
    call(Op.DELETE, idle)
    refusals = {(status, message) for status, _, message in answers}
    return len(answers), refusals, set(codes), raw(Op.RUN, trustlet)[1]


def overflow_and_overlap(caller: Caller, request: bytes) -> tuple:
    """The statuses for ranges and for chunks that overflow and for overlaps, and a reply."""
    raw, trustlet, in_list = caller.raw, caller.trustlet, caller.in_list
    buffers = [
        (TOP - 7, 4095, 32),
        (in_list, 4096, 32),
        (in_list, TOP, 32),
        (in_list + 1, 0, 32),
        (in_list, 0, (1 << 30) + 1),
        (in_list, 4095, TOP),
        (in_list, 4095, 32),
    ]
    caller.words[caller.place(in_list) // 8 + 1] = TOP - 4095
    refused = {raw(Op.ATTEST, trustlet, input=buffer)[0] for buffer in buffers}
    refused |= {raw(Op.INFO, output=buffer)[0] for buffer in buffers}
    refused |= {raw(Op.INFO, target=page)[0] for page in (caller.output + 8, TOP)}
    refused |= {raw(Op.DONATE, argument=block)[0] for block in (TOP, TOP << 21 & TOP, 4096)}
    refused |= {raw(op)[0] for op in (max(Op) + 1, 1 << 31)}
    chunks = raw(Op.FILL_ZYGOTE, trustlet, argument=TOP, input=(in_list, 0, 1 << 16))[0]
    # The answer lands on the call, on its own page list, and on the input.
    overlaps = [raw(Op.INFO, target=page)[0] for page in (caller.call_page, caller.out_list)]
    answer = raw(Op.INVOKE, trustlet, request, argument=TOP, target=caller.input)
    while answer[0] == "AGAIN":
        answer = raw(Op.RUN, trustlet, argument=TOP, target=caller.input)
    return (
        refused,
        chunks,
        overlaps,
        caller.pages[caller.place(caller.input) + caller.record :][: len(answer[1])],
    )


def misuse_handles(caller: Caller, their_request: bytes, their_snapshot: int) -> tuple:
    """The answers for handles that are gone, of the wrong kind and foreign; is a new one fresh?"""
    call, raw, snapshot, trustlet = caller.call, caller.raw, caller.snapshot, caller.trustlet
    stale = call(Op.CREATE_TRUSTLET, snapshot).value
    call(Op.DELETE, stale)
    named = [Op.FILL_ZYGOTE, Op.CREATE_FUNCTION, Op.CREATE_TRUSTLET, Op.INVOKE, Op.RUN]
    named += [Op.ROLLBACK, Op.PARK, Op.ATTEST, Op.DELETE]
    gone = {raw(op, handle)[0] for op in named for handle in (stale, 0, TOP)}
    gone.add(raw(Op.CREATE_TRUSTLET, snapshot, struct.pack("<Q", stale))[0])
    kinds = {raw(op, snapshot)[0] for op in (Op.CREATE_FUNCTION, Op.INVOKE, Op.ROLLBACK)}
    kinds |= {raw(op, trustlet)[0] for op in (Op.CREATE_FUNCTION, Op.CREATE_TRUSTLET, Op.RUN)}
    foreign = [
        raw(Op.INVOKE, trustlet, their_request),
        raw(Op.CREATE_TRUSTLET, snapshot, struct.pack("<Q", their_snapshot)),
    ]
    fresh = call(Op.CREATE_TRUSTLET, snapshot).value
    return gone, kinds, foreign, fresh > stale


def validate_and_finish(caller: Caller, page: int) -> tuple[int, bytes]:
    return pvalidate(caller, page | 4), caller.finish()


def replace_the_gate(caller: Caller, start: int, request: bytes) -> None:
    """Has the host run a VMSA of the guest's, which starts at `start`, as VMPL-1 of vCPU 0."""
    os.sched_setaffinity(0, [0])
    for offset, value in (0xC8, 2 << 16), (0xD0, 1 << 12), (0x178, start), (0x3E8, 1), (0x3B0, 1):
        caller.write_scratch(struct.pack("<Q", value), offset)
    assert core(caller, CREATE_VCPU, caller.scratch, GUEST_SECRETS, 1) == 0
    assert caller.ask_host(AP_CREATION, 1 << 16, caller.scratch, 0x29) == 0
    caller.call(Op.INVOKE, caller.trustlet, request)
