"""Monitor calls from a guest kernel that means harm, and what it or the host can find after."""

import secrets

import pytest
from testkit.machines.hostile_host import find, readers
from testkit.machines.raw_calls import victim_on
from testkit.stand_ins.host_monitor import Tenant
from wallet._emulator import Control

# monitor/svsm/src/layout.rs.
CODE, SECRETS, HEAP, FIRST_VMSA = 0x80_0020_0000, 0x80_0001_3000, 0x80_0300_0000, 0x80_0001_5000
PRIVATE = range(0x80_00C0_1000, 0x80_00E0_0000, 4096)
READ = 1
INVALID_ADDRESS = 0x8000_0003
NOT_THE_GUESTS = ("INVALID", "an address is not in ordinary guest memory")
START = "run(call(Op.INVOKE, TRUSTLET, REQUEST), until=Status.SLEEP); print(None)"
FINISH = "print(run(call(Op.RUN, TRUSTLET)))"


@pytest.fixture(scope="module")
def victim(node, tmp_path_factory):
    with victim_on(node, tmp_path_factory.mktemp("victim")) as victim:
        yield victim


def places(node, marker):
    """Who can read each copy of `marker`: a set of "guest" and "host"."""
    pages = {address - address % 4096 for address in find(node, marker)}
    in_files = [file for file in node.folder.glob("*.log") if marker in file.read_bytes()]
    return [readers(node, page) for page in pages] + [{"host"} for _ in in_files]


def test_no_call_reads_or_writes_the_monitor_a_trustlet_or_a_vmsa(node, victim):
    host, secret = Control(node.folder), secrets.token_hex(16)
    request = victim.seal("hold", secret, 0.05)
    victim.script(START, REQUEST=request.data)
    gate_vmsa = next(page for page in PRIVATE if host.command("page", page)["vmsa"])
    targets = [CODE, SECRETS, HEAP, FIRST_VMSA, gate_vmsa, host.command("find", 2, READ)["address"]]
    targets += [find(node, secret[::-1].encode())[0] // 4096 * 4096, 60 << 30, (1 << 64) - 4096]
    script = """
        zygote = call(Op.CREATE_ZYGOTE, data=b"WALLETZY" + struct.pack("<II304x", 1, 1)).value
        idle = call(Op.CREATE_TRUSTLET, SNAPSHOT).value
        sealed = next(h for h in range(SNAPSHOT, 0, -1) if "bundle" in call(7, h, b"").message)
        run(call(Op.RUN, TRUSTLET, room=0), until=Status.NEED_BUFFER, room=0)
        readers = [
            (Op.ATTEST_MONITOR, 0, 32), (Op.LOAD_POLICY, 0, 99), (Op.OPEN_CHANNEL, 0, 99),
            (Op.CREATE_ZYGOTE, 0, 320), (Op.FILL_ZYGOTE, zygote, 1 << 16), (Op.ATTEST, idle, 32),
            (Op.CREATE_FUNCTION, sealed, 999), (Op.CREATE_TRUSTLET, SNAPSHOT, 8),
            (Op.INVOKE, idle, 999),
        ]
        writers = [
            (Op.INFO, 0, b""), (Op.ATTEST_MONITOR, 0, bytes(32)), (Op.ATTEST, idle, bytes(32)),
            (Op.LOAD_POLICY, 0, WITHDRAWAL), (Op.OPEN_CHANNEL, 0, PROBE), (Op.RUN, TRUSTLET, b""),
        ]
        answers, codes = [], []
        for page in TARGETS:
            for op, handle, length in readers:
                answers.append(raw(op, handle, source=page, input=(IN_LIST, 0, length)))
                answers.append(raw(op, handle, input=(page, 0, length)))
            for op, handle, data in writers:
                answers.append(raw(op, handle, data, target=page))
                answers.append(raw(op, handle, data, output=(page, 0, 1 << 14)))
            assert raw(Op.DONATE, argument=page >> 21 << 21)[0] == "INVALID"
            codes.append(svsm(WALLET, 0, page)[0])
            for validate in (0, 4):
                write_scratch(struct.pack("<HHIQ", 1, 0, 0, page | validate))
                codes += [svsm(0, 1, SCRATCH)[0]] if page != 60 << 30 else []
            # REMAP_CA, PVALIDATE's list, and CREATE_VCPU's two pages.
            for registers in ((0, page), (1, page), (2, page, SCRATCH), (2, SCRATCH, page)):
                codes.append(svsm(0, *registers)[0])
        call(Op.DELETE, idle)
        refusals = {(status, message) for status, _, message in answers}
        print((len(answers), refusals, set(codes), raw(Op.RUN, TRUSTLET)[1]))
    """
    probe = b"\xa2\x64type\x6ewallet/probe/1\x67channel\x50" + bytes(16)
    count, answers, codes, reply = victim.script(
        script, TARGETS=targets, WITHDRAWAL=Tenant().withdrawal(1), PROBE=probe
    )
    assert (count, answers, codes) == (30 * len(targets), {NOT_THE_GUESTS}, {INVALID_ADDRESS})
    assert request.open(reply).value == secret[::-1]


def test_ranges_that_overflow_are_refused_and_those_that_overlap_hurt_only_the_guest(victim):
    request = victim.seal("count", 3)
    script = """
        TOP = (1 << 64) - 1
        buffers = [
            (TOP - 7, 4095, 32), (IN_LIST, 4096, 32), (IN_LIST, TOP, 32), (IN_LIST + 1, 0, 32),
            (IN_LIST, 0, (1 << 30) + 1), (IN_LIST, 4095, TOP), (IN_LIST, 4095, 32),
        ]
        words[place(IN_LIST) // 8 + 1] = TOP - 4095
        refused = {raw(Op.ATTEST, TRUSTLET, input=buffer)[0] for buffer in buffers}
        refused |= {raw(Op.INFO, output=buffer)[0] for buffer in buffers}
        refused |= {raw(Op.INFO, target=page)[0] for page in (OUT + 8, TOP)}
        refused |= {raw(Op.DONATE, argument=block)[0] for block in (TOP, TOP << 21 & TOP, 4096)}
        refused |= {raw(op)[0] for op in (16, 1 << 31)}
        chunks = raw(Op.FILL_ZYGOTE, TRUSTLET, argument=TOP, input=(IN_LIST, 0, 1 << 16))[0]
        # The answer lands on the call, on its own page list, and on the input.
        overlaps = [raw(Op.INFO, target=page)[0] for page in (CALL, OUT_LIST)]
        answer = raw(Op.INVOKE, TRUSTLET, REQUEST, argument=TOP, target=IN)
        while answer[0] == "AGAIN":
            answer = raw(Op.RUN, TRUSTLET, argument=TOP, target=IN)
        print((refused, chunks, overlaps, pages[place(IN) :][: len(answer[1])]))
    """
    refused, chunks, overlaps, reply = victim.script(script, REQUEST=request.data)
    assert (refused, chunks, overlaps) == ({"INVALID"}, "REFUSED", ["DONE", "DONE"])
    assert request.open(reply).value[0] == 1.5


def test_stale_and_foreign_handles_are_refused(node, victim, tmp_path):
    script = """
        stale = call(Op.CREATE_TRUSTLET, SNAPSHOT).value
        call(Op.DELETE, stale)
        named = [Op.FILL_ZYGOTE, Op.CREATE_FUNCTION, Op.CREATE_TRUSTLET, Op.INVOKE, Op.RUN]
        named += [Op.ROLLBACK, Op.PARK, Op.ATTEST, Op.DELETE]
        gone = {raw(op, handle)[0] for op in named for handle in (stale, 0, (1 << 64) - 1)}
        gone.add(raw(Op.CREATE_TRUSTLET, SNAPSHOT, struct.pack("<Q", stale))[0])
        kinds = {raw(op, SNAPSHOT)[0] for op in (Op.CREATE_FUNCTION, Op.INVOKE, Op.ROLLBACK)}
        kinds |= {raw(op, TRUSTLET)[0] for op in (Op.CREATE_FUNCTION, Op.CREATE_TRUSTLET, Op.RUN)}
        foreign = [
            raw(Op.INVOKE, TRUSTLET, THEIR_REQUEST),
            raw(Op.CREATE_TRUSTLET, SNAPSHOT, struct.pack("<Q", THEIR_SNAPSHOT)),
        ]
        fresh = call(Op.CREATE_TRUSTLET, SNAPSHOT).value
        print((gone, kinds, foreign, fresh > stale))
    """
    with victim_on(node, tmp_path) as other:
        theirs = {"THEIR_REQUEST": other.seal("count", 1).data, "THEIR_SNAPSHOT": other.snapshot}
        gone, kinds, (request, link), fresh = victim.script(script, **theirs)
    assert (gone, kinds, fresh) == ({"NO_SUCH_HANDLE"}, {"INVALID"}, True)
    assert request[0] == link[0] == "REFUSED"
    assert "function" in request[2] and "another app's" in link[2]


def test_a_second_vcpu_that_changes_a_call_gets_one_of_the_two_calls(victim):
    """Each race goes on until both sides have won it often."""
    request = victim.seal("count", 3)
    script = """
        def attest():
            status, statement, _ = send()
            return status, b"n" * 32 in statement
        lay_out(Op.ATTEST, TRUSTLET, b"n" * 32)
        found = [race(IN_LIST, [IN, SECRETS], attest, 8)]
        lay_out(Op.INFO)
        found += [race(OUT_LIST, [OUT, CODE], lambda: send()[0], 100)]
        lay_out(Op.INFO)
        length = CALL + 64
        found += [race(length, [4096, 1 << 63], lambda: send()[0], 100)]

        def validate():
            words[place(IN) // 8] = 1
            return svsm(0, 1, IN)[0]
        found += [race(IN + 8, [SCRATCH | 0xC, SECRETS | 0xC], validate, 100)]

        replies = []
        def invoke():
            lay_out(Op.INVOKE, TRUSTLET, input=(IN_LIST, 0, len(REQUEST)))
            status, reply, message = send()
            while status == "AGAIN":
                status, reply, message = raw(Op.RUN, TRUSTLET)
            replies.extend([reply] * (status == "DONE"))
            return status
        lay_out(Op.INVOKE, data=REQUEST)
        body = IN + (len(REQUEST) - 24) // 8 * 8
        right = words[place(body) // 8]
        print(([*found, race(body, [right, right ^ 1], invoke, 5)], replies))
    """
    found, replies = victim.script(script, SECRETS=SECRETS, CODE=CODE, REQUEST=request.data)
    assert found == [
        {("DONE", True), ("INVALID", False)},
        {"DONE", "INVALID"},
        {"DONE", "INVALID"},
        {0, INVALID_ADDRESS},
        {"DONE", "REFUSED"},
    ]
    assert {request.open(reply).value[0] for reply in replies} == {1.5}


def test_the_scan_finds_what_the_guest_and_the_host_can_read(node, victim):
    private, shared = victim.script("""
        private, shared = os.urandom(16), os.urandom(16).hex()
        write_scratch(private, 64)
        print((private, shared.encode()))
    """)
    assert {"guest"} in places(node, private)
    # It left the guest through a bounce buffer of the network device.
    assert {"guest", "host"} in places(node, shared)


def test_no_page_that_the_guest_or_host_can_read_holds_input_code_or_output(node, victim):
    secret = secrets.token_hex(16)
    markers = [secret.encode(), victim.code_marker, secret[::-1].encode()]
    request = victim.seal("hold", secret, 0.05)
    victim.script(START, REQUEST=request.data)
    for marker in markers:
        found = places(node, marker)
        assert found and not any(found)

    result = request.open(victim.script(FINISH))
    assert result.value == secret[::-1] and secret[::-1] in result.logs
    assert victim.client.invoke("tenant", ["hold", secret, 0]).value == secret[::-1]
    assert not any(any(places(node, marker)) for marker in markers)

    # Nor once the pool's memory is the guest's again.
    with node.remote() as remote:
        remote.evict("zygotes")
    assert victim.script("print(call(Op.RELEASE).value)") > 0
    assert not any(any(places(node, marker)) for marker in markers)
