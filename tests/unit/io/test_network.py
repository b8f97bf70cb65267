"""What a node lets functions reach. No test here opens a socket: the relay's are mocks."""

import errno
import socket
import threading
import time
from ipaddress import IPv4Address, IPv4Network
from unittest import mock

import pytest
from testkit.apps import ECHO, wallet, write
from wallet._build import project
from wallet._errors import WalletError
from wallet._network import HOST_NAME, Network
from wallet._node import reach
from wallet.guest import _relay
from wallet.guest._relay import HEADER, RESULT, Kind, Relay

PUBLIC = "93.184.216.34"
EVERYTHING = Network(True, (IPv4Network("0.0.0.0/0"),), (80,))
NEVER = [
    *("127.0.0.1", "127.9.9.9", "0.0.0.0", "0.1.2.3"),
    *("10.0.2.2", "10.0.2.3", "10.0.2.15", "10.0.2.100"),
    *("169.254.169.254", "169.254.170.2", "100.100.100.200", "168.63.129.16", "192.0.0.192"),
    *("224.0.0.1", "240.0.0.1", "255.255.255.255"),
]


@pytest.fixture
def sockets(monkeypatch):
    """The relay's whole socket layer. Names resolve as `sockets.names` says."""
    layer, stream = mock.Mock(names={}), mock.MagicMock()
    layer.socket.return_value = stream.__enter__.return_value = stream
    for constant in filter(str.isupper, dir(socket)):
        setattr(layer, constant, getattr(socket, constant))

    def getaddrinfo(name, *_):
        if name.decode() not in layer.names:
            raise socket.gaierror(socket.EAI_NONAME, "unknown")
        return [(0, 0, 0, "", (address, 0)) for address in layer.names[name.decode()]]

    layer.getaddrinfo.side_effect = getaddrinfo
    monkeypatch.setattr(_relay, "socket", layer)
    return layer


def ask(relay, kind, name, port=80, number=0, seconds=60):
    answer = relay.answer(HEADER.pack(kind, number, port) + name.encode(), int(seconds * 1e9))
    return RESULT.unpack_from(answer)[0], answer[RESULT.size :]


@pytest.mark.parametrize("address", NEVER)
def test_no_setting_opens_these_addresses_by_number_or_by_name(address, sockets):
    assert not EVERYTHING.permits(IPv4Address(address))
    sockets.names = {address: [address], "decoy.example": [address]}
    for name in sockets.names:
        for kind in (Kind.RESOLVE, Kind.CONNECT_TCP, Kind.CONNECT_UDP):
            assert ask(Relay(EVERYTHING, b""), kind, name) == (-errno.ENETUNREACH, b"")
    sockets.socket.assert_not_called()


@pytest.mark.parametrize("address", ["10.1.2.3", "172.16.0.1", "192.168.1.1", "100.64.0.1"])
def test_a_private_address_needs_its_subnet(address):
    assert not Network(public=True).permits(IPv4Address(address))
    named = Network(subnets=(IPv4Network(f"{address}/24", strict=False),))
    assert named.permits(IPv4Address(address))
    assert not named.permits(IPv4Address(PUBLIC))


@pytest.mark.parametrize("network", [Network(), Network(host_ports=(80,))])
def test_without_a_network_not_even_a_name_is_looked_up(network, sockets):
    for kind in (Kind.RESOLVE, Kind.CONNECT_TCP):
        assert ask(Relay(network, b""), kind, "example.com")[0] == -errno.ENETUNREACH
    assert sockets.mock_calls == []


def test_the_host_is_reached_only_at_the_ports_that_the_operator_named(sockets):
    relay = Relay(EVERYTHING, b"")
    assert ask(relay, Kind.CONNECT_TCP, HOST_NAME, 81)[0] == -errno.ENETUNREACH
    assert ask(relay, Kind.CONNECT_UDP, f"{HOST_NAME.upper()}.", 81)[0] == -errno.ENETUNREACH
    assert ask(Relay(Network(public=True), b""), Kind.RESOLVE, HOST_NAME)[0] == -errno.ENETUNREACH
    assert sockets.mock_calls == []
    assert ask(relay, Kind.CONNECT_TCP, HOST_NAME, 80)[0] == 0
    sockets.socket().connect.assert_called_once_with(("10.0.2.2", 80))


def test_the_address_that_was_checked_is_the_one_connected_to(sockets):
    relay = Relay(Network(public=True), b"")
    sockets.names = {"example.com": ["192.168.0.1", PUBLIC]}
    assert ask(relay, Kind.RESOLVE, "example.com") == (4, IPv4Address(PUBLIC).packed)
    sockets.names = {"example.com": ["127.0.0.1"]}
    assert ask(relay, Kind.CONNECT_TCP, "example.com", 443)[0] == 0
    sockets.socket().connect.assert_called_once_with((PUBLIC, 443))
    assert ask(relay, Kind.RESOLVE, "missing.example")[0] == -errno.ENOENT


def test_a_look_up_gives_only_the_address_that_will_be_connected_to(sockets):
    relay = Relay(Network(public=True), b"")
    sockets.names = {"example.com": [PUBLIC, "93.184.216.35"]}
    assert ask(relay, Kind.RESOLVE, "example.com") == (4, IPv4Address(PUBLIC).packed)
    assert ask(relay, Kind.CONNECT_TCP, "example.com")[0] == 0
    sockets.socket().connect.assert_called_once_with((PUBLIC, 80))


def test_a_slow_resolver_is_left_at_the_deadline(sockets):
    done = threading.Event()
    sockets.getaddrinfo.side_effect = lambda *_: done.wait(60) and []
    began = time.monotonic()
    found = ask(Relay(Network(public=True), b""), Kind.RESOLVE, "example.com", seconds=0.05)
    done.set()
    assert found[0] == -errno.ETIMEDOUT
    assert time.monotonic() - began < 30


@pytest.mark.parametrize("name", ["", "a b", "a\0b", "é", "a" * 254, "a/b"])
def test_a_malformed_name_goes_no_further(name, sockets):
    assert ask(Relay(EVERYTHING, b""), Kind.CONNECT_TCP, name)[0] == -errno.EINVAL
    assert sockets.mock_calls == []


def test_storage_streams_are_limited(sockets):
    relay, most = Relay(Network(), b""), _relay.MAX_STORAGE_STREAMS
    results = [ask(relay, Kind.CONNECT_STORAGE, "", number=n)[0] for n in range(most + 1)]
    assert results == [0] * most + [-errno.EMFILE]
    assert ask(relay, Kind.CLOSE, "", number=3)[0] == 0
    assert ask(relay, Kind.CONNECT_STORAGE, "", number=most)[0] == 0


def test_a_network_survives_its_trip_to_the_guest():
    for network in (Network(), EVERYTHING, Network(host_ports=(1, 65535))):
        assert Network.parse(str(network)) == network


def test_an_apps_file_never_opens_the_host_or_a_private_address():
    assert not reach.needed([])
    assert not reach.needed([f"{HOST_NAME}:22"])
    assert reach.needed(["*:*", "10.0.0.1:22"]) == Network(public=True)


@pytest.mark.parametrize(
    ("network", "pattern", "advice"),
    [
        (Network(), "example.com:443", "wallet up --network"),
        (Network(), f"{PUBLIC}:443", "wallet up --network"),
        (Network(public=True), "10.1.2.3:5432", "wallet up --subnet 10.1.2.3/32"),
        (Network(host_ports=(1,)), f"{HOST_NAME}:9000", "wallet up --host-port 9000"),
        (EVERYTHING, "localhost:80", f"no node does. A server on this machine is {HOST_NAME}"),
    ],
)
def test_the_user_is_told_what_a_node_lacks(network, pattern, advice):
    assert advice in reach._remedy(network, pattern)
    assert reach._remedy(EVERYTHING, f"{HOST_NAME}:80") is None
    assert reach._remedy(EVERYTHING, "*.example.com:*") is None


@pytest.mark.parametrize("entry", ["example.com", "https://example.com:443", "a:0", "a:65536"])
def test_a_bad_destination_names_its_line(entry, tmp_path):
    table = f'version = 1\n[functions.f]\nnetwork = ["{entry}"]\n'
    with pytest.raises(WalletError, match=f"line 3: functions.f.network: .*{entry}"):
        project.load(write(tmp_path, {"wallet.toml": table, "function.py": ECHO}))


def test_a_bad_subnet_is_a_usage_error():
    assert "10.1.2.3/8" in wallet("up", "--subnet", "10.1.2.3/8", status=2).stderr
