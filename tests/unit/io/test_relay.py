"""The guest's relay, with real sockets to servers of the test's own on loopback."""

import errno
import re
import select
import socket
import threading
import time
from contextlib import suppress
from ipaddress import IPv4Address
from unittest import mock

import pytest
from testkit.stand_ins import fake_device
from wallet import _network, guest
from wallet._build.firmware import CHECKOUT
from wallet._errors import OutcomeUnknown
from wallet._network import HOST_NAME, Network
from wallet._storage import location, service
from wallet.guest import _storage
from wallet.guest._device import Op, Status
from wallet.guest._relay import HEADER, MAX_DATA, MAX_SOCKETS, POLLFD, RESULT, Kind, Relay

HOST = HOST_NAME.encode()
MINUTE = 60 * 10**9


@pytest.fixture
def server(monkeypatch):
    """A listener, which stands for both the host and the storage service."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        monkeypatch.setattr(_network, "HOST_ADDRESS", IPv4Address("127.0.0.1"))
        monkeypatch.setattr(_network, "STORAGE_SERVICE", listener.getsockname())
        listener.settimeout(60)
        yield listener


class Asker:
    def __init__(self, port):
        self.port = port
        self.relay = Relay(Network(host_ports=(port,)), fake_device.APP)

    def __call__(self, kind, number=0, argument=0, data=b"", left=MINUTE):
        answer = self.relay.answer(HEADER.pack(kind, number, argument) + data, left)
        return RESULT.unpack_from(answer)[0], answer[RESULT.size :]

    def poll(self, *entries, wait=MINUTE, left=MINUTE):
        data = b"".join(POLLFD.pack(*entry, 0) for entry in entries)
        count, filled = self(Kind.POLL, 0, wait, data, left)
        return count, [found for _, _, found in POLLFD.iter_unpack(filled)]


@pytest.fixture
def ask(server):
    asker = Asker(server.getsockname()[1])
    yield asker
    asker.relay.close()


def test_the_numbers_are_those_of_the_abi():
    source = (CHECKOUT / "abi/src/io.rs").read_text()
    kinds = {name.upper(): int(n) for name, n in re.findall(r"^    (\w+) = (\d+),", source, re.M)}
    never_relayed = {"STORAGEKEY": 0, "STATEKEY": 11, "HANDLES": 12, "SECRETS": 13, "SERVE": 14}
    never_relayed |= {"STARTTLS": 15, "CITE": 16, "READABLE": 17}
    assert kinds == never_relayed | {kind.name.replace("_", ""): kind for kind in Kind}
    assert f"MAX_DATA: u64 = 1 << {MAX_DATA.bit_length() - 1};" in source
    assert f"MAX_SOCKETS: u32 = {MAX_SOCKETS};" in source


def test_a_stream_carries_data_both_ways_and_never_blocks(server, ask):
    assert ask(Kind.CONNECT_TCP, 7, ask.port, HOST) == (0, b"")
    assert ask.poll((7, select.POLLOUT)) == (1, [select.POLLOUT])
    assert ask(Kind.ERROR, 7)[0] == 0
    with server.accept()[0] as peer:
        assert ask(Kind.RECEIVE, 7, 10)[0] == -errno.EAGAIN
        assert ask(Kind.SEND, 7, data=b"ping")[0] == 4
        assert peer.recv(10) == b"ping"
        peer.sendall(b"pong")
        assert ask.poll((7, select.POLLIN), (-1, 1), (7, select.POLLPRI)) == (1, [1, 0, 0])
        assert ask(Kind.RECEIVE, 7, 3) == (3, b"pon")
        assert ask(Kind.RECEIVE, 7, 2**63) == (1, b"g")
        assert -errno.EAGAIN in (ask(Kind.SEND, 7, data=bytes(MAX_DATA))[0] for _ in range(100))
        assert ask(Kind.SHUTDOWN, 7, socket.SHUT_WR)[0] == 0
        assert ask(Kind.SEND, 7, data=b"late")[0] == -errno.EPIPE


def test_datagrams_keep_their_bounds(server):
    with socket.socket(type=socket.SOCK_DGRAM) as peer:
        peer.bind(("127.0.0.1", 0))
        ask = Asker(peer.getsockname()[1])
        assert ask(Kind.CONNECT_UDP, 0, ask.port, HOST)[0] == 0
        ask(Kind.SEND, data=b"hello")
        data, sender = peer.recvfrom(10)
        peer.sendto(data, sender)
        peer.sendto(b"again", sender)
        ask.poll((0, select.POLLIN))
        assert ask(Kind.RECEIVE, 0, 100) == (5, b"hello")
        ask.relay.close()


def test_a_refused_connection_shows_as_the_sockets_error(server):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        ask = Asker(deaf.getsockname()[1])
        assert ask(Kind.CONNECT_TCP, 0, ask.port, HOST)[0] == 0
        assert ask.poll((0, select.POLLOUT))[1][0] & select.POLLERR
        assert ask(Kind.ERROR)[0] == errno.ECONNREFUSED
        ask.relay.close()


def test_a_wait_ends_at_the_deadline(ask):
    ask(Kind.CONNECT_TCP, 0, ask.port, HOST)
    began = time.monotonic()
    assert ask.poll((0, select.POLLIN), wait=2**64 - 1, left=50_000_000) == (0, [0])
    assert ask.poll((0, select.POLLIN), (1, select.POLLIN)) == (1, [0, select.POLLNVAL])
    assert 0.05 <= time.monotonic() - began < 30


def test_malformed_requests_get_an_error_number(ask):
    assert ask(Kind.CONNECT_TCP, 0, ask.port, HOST)[0] == 0
    for number, request in [
        (errno.EINVAL, (0,)),
        (errno.EINVAL, (99,)),
        (errno.EINVAL, (Kind.SHUTDOWN, 0, 2**40)),
        (errno.EINVAL, (Kind.POLL, 0, 0, b"odd")),
        (errno.EINVAL, (Kind.SEND, 0, 0, bytes(MAX_DATA + 1))),
        (errno.EINVAL, (Kind.CONNECT_TCP, 1, ask.port + 65536, HOST)),
        (errno.EBADF, (Kind.CONNECT_TCP, 0, ask.port, HOST)),
        (errno.EBADF, (Kind.CONNECT_TCP, MAX_SOCKETS, ask.port, HOST)),
        *((errno.EBADF, (kind, 1)) for kind in (Kind.SEND, Kind.RECEIVE, Kind.CLOSE, Kind.ERROR)),
    ]:
        assert ask(*request) == (-number, b"")
    assert ask.relay.answer(b"short", 0) == RESULT.pack(-errno.EINVAL)


@pytest.mark.parametrize("ending", [None, fake_device.answer(Status.NO_SUCH_HANDLE)])
def test_a_requests_storage_stream_names_its_app_and_ends_with_it(
    ending, server, tmp_path, monkeypatch
):
    device = fake_device.FakeDevice()
    monkeypatch.setattr(guest, "Device", lambda: device)
    zygote = fake_device.write_image(tmp_path / "image")
    loaded = guest.Monitor().create_zygote(tmp_path / "image")
    trustlet = loaded.create_trustlet(fake_device.bundle("f", zygote))

    def io(kind, data=b""):
        return fake_device.answer(Status.IO, MINUTE, True, HEADER.pack(kind, 0, 0) + data)

    device.calls.clear()
    device.script[Op.INVOKE] = [io(Kind.CONNECT_STORAGE)]
    device.script[Op.RUN] = [io(Kind.SEND, b"b" * 48), ending]
    if ending:
        with pytest.raises(OutcomeUnknown) as kept:  # its traceback keeps the relay alive
            trustlet.invoke(fake_device.request("f", b"body"))
        assert "deleted" in str(kept.value)
    else:
        assert trustlet.invoke(fake_device.request("f", b"body")) == b"body"
    assert [call[3] for call in device.made(Op.RUN)] == [RESULT.pack(0), RESULT.pack(48)]
    with server.accept()[0] as peer:
        peer.settimeout(20)
        assert peer.makefile("rb").read() == fake_device.APP + b"b" * 48


@pytest.mark.parametrize("spare_ends", [False, True])
def test_a_storage_stream_is_opened_ahead_and_used_only_if_it_is_still_open(
    spare_ends, ask, server
):
    assert ask(Kind.CONNECT_STORAGE, 0) == (0, b"")
    with server.accept()[0], server.accept()[0] as spare:
        assert not select.select([spare], [], [], 0)[0]
        if spare_ends:
            spare.close()
        assert ask(Kind.CONNECT_STORAGE, 1) == (0, b"")
        with server.accept()[0] if spare_ends else spare as used:
            used.settimeout(20)
            assert used.recv(48, socket.MSG_WAITALL) == fake_device.APP


def test_an_app_waits_for_new_storage_streams_and_no_other_does(server, ask, monkeypatch):
    clock = mock.Mock(monotonic=lambda: 0)
    monkeypatch.setattr(_storage, "time", clock)
    monkeypatch.setattr(_storage, "_paid_until", {})
    for _ in range(_storage.BURST + 2):
        assert [ask(kind)[0] for kind in (Kind.CONNECT_STORAGE, Kind.CLOSE)] == [0, 0]
    waits = [call.args[0] for call in clock.sleep.call_args_list]
    assert waits == pytest.approx([0] * _storage.BURST + [0.1, 0.2])
    assert ask(Kind.CONNECT_STORAGE, left=10**8)[0] == -errno.ETIMEDOUT
    ask.relay = Relay(Network(), b"b" * 48)
    assert ask(Kind.CONNECT_STORAGE, left=10**8)[0] == 0


def test_a_node_has_only_so_many_storage_streams(server, ask, monkeypatch):
    monkeypatch.setattr(_storage, "MAX_OPEN", 2)
    monkeypatch.setattr(_storage, "_opened", set())
    assert [ask(Kind.CONNECT_STORAGE, n)[0] for n in range(3)] == [0, 0, -errno.ENFILE]
    assert [ask(kind)[0] for kind in (Kind.CLOSE, Kind.CONNECT_STORAGE)] == [0, 0]


def test_a_receive_waits_as_long_as_it_is_asked_to_and_has_time(server, ask):
    forever = (2**63).to_bytes(8, "little")
    assert ask(Kind.CONNECT_TCP, 0, ask.port, HOST) == (0, b"")
    with server.accept()[0] as peer:
        assert ask(Kind.RECEIVE, 0, 9, (10**6).to_bytes(8, "little"))[0] == -errno.EAGAIN
        assert ask(Kind.RECEIVE, 0, 9, forever, left=10**6)[0] == -errno.EAGAIN
        threading.Timer(0.05, peer.sendall, [b"late"]).start()
        assert ask(Kind.RECEIVE, 0, 9, forever) == (4, b"late")


@pytest.fixture
def services(server, tmp_path):
    """Gives each stream to the real storage service."""
    place = str(location.prepare(str(tmp_path / "storage")))

    def accept():
        with suppress(OSError):
            while True:
                stream = server.accept()[0]
                threading.Thread(target=service.serve, args=(stream, place), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    yield
    server.shutdown(socket.SHUT_RDWR)


def frame(data):
    return len(data).to_bytes(4) + data


GET, PUT = (frame(b"1 %s %s" % (verb, b"0" * 32)) for verb in (b"GET", b"PUT"))
DONE = frame(b"DONE")


def request(sent, expected, app=fake_device.APP, shut=False):
    """One request's use of storage, which reads only what it expects. Gives the stream."""
    ask = Asker(1)
    ask.relay = Relay(Network(), app)
    assert ask(Kind.CONNECT_STORAGE) == (0, b"")
    assert ask(Kind.SEND, data=sent)[0] == len(sent)
    assert ask(Kind.RECEIVE, 0, len(expected), MINUTE.to_bytes(8, "little"))[1] == expected
    assert not shut or ask(Kind.SHUTDOWN, 0, socket.SHUT_RD)[0] == 0
    stream = ask.relay._sockets[0]
    ask.relay.close()
    if not shut:
        select.select([stream], [], [], 0.3)  # for the echo, if there is to be one
    return stream


def test_a_storage_stream_serves_its_own_app_again_and_few_are_kept(services):
    first = request(PUT + frame(b"data") + frame(b""), DONE)
    assert request(GET, DONE, app=b"b" * 48) is not first
    assert request(GET, frame(b"OBJECT " + b"0" * 32) + frame(b"data") + frame(b"") + DONE) is first
    for number in range(_storage.MAX_USED):
        request(GET, DONE, app=bytes([number]) * 48)
    assert first.fileno() == -1
    assert request(GET, DONE, app=b"c" * 48, shut=True).fileno() == -1


@pytest.mark.parametrize(
    "left", [GET, GET[:9], PUT, PUT + frame(b"cut") + b"\0", PUT + b"\0\0\1\0", b"?"]
)
def test_nothing_that_a_request_leaves_in_a_storage_stream_reaches_the_next(services, left):
    first = request(GET + left, DONE)
    assert request(GET, DONE) is not first  # and a body that was cut short has not been stored
