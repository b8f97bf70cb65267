"""Monitor calls as a guest's kernel can make them, on a trustlet of the test's own."""

import secrets
import shutil
import textwrap
from contextlib import contextmanager
from dataclasses import dataclass

from wallet import Client, Provider
from wallet._node.state import RunningNode

from testkit import TESTS
from testkit.machines.in_guest import probe

# What a script gets from `Victim.script`, besides what `probe` gives.
_RAW = """
import ctypes, mmap, signal, time
from wallet.guest._device import Device, Op, Status
WALLET = 0x57414C54
pages = mmap.mmap(-1, 8 * 4096, flags=mmap.MAP_SHARED | mmap.MAP_POPULATE | 0x2000)  # and locked
_first = ctypes.addressof(ctypes.c_char.from_buffer(pages)) // 4096
_entries = os.pread(os.open("/proc/self/pagemap", os.O_RDONLY), 64, _first * 8)
PAGES = [entry % (1 << 55) * 4096 for entry, in struct.iter_unpack("<Q", _entries)]
CALL, IN_LIST, OUT_LIST, IN, OUT = PAGES[:5]
words, device = memoryview(pages).cast("Q"), Device()

def place(address): return PAGES.index(address - address % 4096) * 4096 + address % 4096
def lay_out(op, handle=0, data=b"", argument=0, source=IN, target=OUT, input=None, output=None):
    "A buffer is (page list, offset, length). The output has four pages."
    pages[place(IN) : place(IN) + len(data)] = data
    words[place(IN_LIST) // 8] = source
    struct.pack_into("<4Q", pages, place(OUT_LIST), target, *PAGES[5:])
    buffers = *(input or (IN_LIST, 0, len(data))), *(output or (OUT_LIST, 0, 4 * 4096))
    struct.pack_into("<2I11Q", pages, 0, 1, op, handle, argument, *buffers, 0, 0, 0)
def send():
    "The status's name, the output and the message."
    assert svsm(WALLET, 0, CALL)[0] == 0
    status, _, _, written, message = struct.unpack_from("<IIQQ8x220s", pages, 0x100)
    return Status(status).name, pages[place(OUT) :][:written], message.rstrip(b"\\0").decode()
def raw(*arguments, **options):
    lay_out(*arguments, **options)
    return send()

def call(op, handle=0, data=b"", room=1 << 14): return device.call(op, handle, 0, data, room)
def run(answer, until=Status.DONE, room=1 << 14):
    "Goes on with TRUSTLET's request."
    while answer.status is not until:
        assert answer.status in (Status.AGAIN, Status.SLEEP), answer
        time.sleep(answer.value / 1e9)
        answer = call(Op.RUN, TRUSTLET, room=room)
    return answer.output

def race(address, values, attempt, enough):
    "Makes attempts on one vCPU while the other flips the word at `address` between `values`."
    at = place(address) // 8
    words[at] = values[0]
    if not (racer := os.fork()):
        os.sched_setaffinity(0, [1])
        signal.alarm(300)
        while True:
            for words[at] in values: pass
    os.sched_setaffinity(0, [0])
    outcomes, deadline = {}, time.monotonic() + 120
    while min([*outcomes.values(), len(outcomes) > 1 and enough]) < enough:
        if time.monotonic() > deadline: break
        outcome = attempt()
        outcomes[outcome] = outcomes.get(outcome, 0) + 1
    os.kill(racer, signal.SIGKILL)
    os.wait()
    return set(outcomes)
"""
# The agent has made the snapshot. Handles count up, and a trustlet's statement names its app.
_FIND_SNAPSHOT = """
    header = b"WALLETZY" + struct.pack("<II256x48x", 1, 1)
    for handle in range(call(Op.CREATE_ZYGOTE, data=header).value, 0, -1):
        if APP in call(Op.ATTEST, handle, bytes(32)).output:
            if (made := call(Op.CREATE_TRUSTLET, handle)).status is Status.DONE:
                print((handle, made.value))
                break
"""


@dataclass
class Victim:
    """An app with tenant/function.py, whose source also holds `code_marker`."""

    node: RunningNode
    client: Client
    code_marker: bytes
    snapshot: int
    trustlet: int

    def seal(self, *event):
        return self.client.seal("tenant", list(event))

    def script(self, text, **names):
        """What `text` prints in the guest, with the functions of _RAW and these constants."""
        return _script(self.node, text, SNAPSHOT=self.snapshot, TRUSTLET=self.trustlet, **names)


def _script(node, text, **names):
    constants = "".join(f"{name} = {value!r}\n" for name, value in names.items())
    return probe(node, _RAW + constants + textwrap.dedent(text))


@contextmanager
def victim_on(node, work):
    folder = shutil.copytree(TESTS / "vm/tenant", work / "app")
    marker = secrets.token_hex(16)
    with (folder / "function.py").open("a") as source:
        source.write(f"MARKER = {marker!r}\n")
    provider = Provider(folder, test_root=node.test_root, keys=work / "keys")
    with node.remote() as remote:
        app = provider.deploy(remote)
        with Client(remote, app, node.test_root) as client:
            # Only the agent can load chunks, so it serves each kind of request first.
            for event in (["hold", "", 0.01], ["count", 1]):
                client.invoke("tenant", event)
            handles = _script(node, _FIND_SNAPSHOT, APP=bytes.fromhex(app.id))
            yield Victim(node, client, marker.encode(), *handles)
        if (node.folder / "emulator.log").read_text().count("stopped:") == 0:
            provider.withdraw(remote)
