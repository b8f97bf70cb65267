"""Sockets within the trustlet, and waiting on several descriptors."""

import asyncio
import errno
import fcntl
import os
import select
import socket
import struct
import tempfile
import threading

from machine_code import address_of
from support import fails


def check_loopback_tcp():
    data = os.urandom(1000) * 1000
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        with fails("EADDRINUSE"):
            socket.create_server(address)
        client = socket.create_connection(("localhost", address[1]))
        accepted, peer = server.accept()
    assert peer == client.getsockname()
    threading.Thread(target=lambda: (client.sendall(data), client.close())).start()
    assert accepted.makefile("rb").read() == data
    with fails("ECONNREFUSED"):
        socket.create_connection(address)


def check_loopback_udp():
    one, two = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))
    one.bind(("127.0.0.1", 0))
    for message in (b"first", b"", b"third"):
        two.sendto(message, one.getsockname())
    sender = ("127.0.0.1", two.getsockname()[1])
    assert [one.recvfrom(3) for _ in range(3)] == [
        (b"fir", sender),
        (b"", sender),
        (b"thi", sender),
    ]


def check_a_unix_socket_carries_descriptors():
    with tempfile.TemporaryDirectory() as folder:
        server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
        server.bind(f"{folder}/socket")
        server.listen()
        client.connect(f"{folder}/socket")
        reader, writer = os.pipe()
        socket.send_fds(client, [b"pipe"], [writer])
        os.close(writer)
        message, [copy], *_ = socket.recv_fds(server.accept()[0], 9, 2)
        os.write(copy, message)
        assert os.read(reader, 9) == b"pipe"
        with fails("EPIPE"):
            client.send(b"to a closed socket")


def check_a_unix_stream_never_splits_a_short_write():
    for size in (7, 1001, 30_000):
        sender, _receiver = socket.socketpair()
        sender.setblocking(False)
        with fails("EAGAIN"):
            while True:
                assert sender.send(bytes(size)) == size


def check_select_poll_and_epoll_agree():
    counter = os.eventfd(0)
    poll, level, edge = select.poll(), select.epoll(), select.epoll()
    poll.register(counter, select.POLLIN)
    level.register(counter, select.EPOLLIN)
    edge.register(counter, select.EPOLLIN | select.EPOLLET)

    def ready():
        selected = select.select([counter], [], [], 0.01)[0]
        return [len(found) for found in (selected, poll.poll(0), level.poll(0), edge.poll(0))]

    assert ready() == [0, 0, 0, 0]
    os.eventfd_write(counter, 2)
    assert (ready(), ready()) == ([1, 1, 1, 1], [1, 1, 1, 0])
    assert os.eventfd_read(counter) == 2
    level.register(edge)
    with fails("ELOOP"):
        edge.register(level)


def check_asyncio():
    async def echo(reader, writer):
        writer.write((await reader.readline()).upper())
        writer.close()

    async def main():
        async with await asyncio.start_server(echo, "127.0.0.1") as server:
            reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
            writer.write(b"hello\n")
            return await reader.read()

    assert asyncio.run(main()) == b"HELLO\n"


def check_a_connect_that_does_not_block_reports_later():
    with socket.socket() as closed, socket.socket() as client:
        closed.bind(("127.0.0.1", 0))
        client.setblocking(False)
        with fails("EINPROGRESS"):
            client.connect(closed.getsockname())
        assert select.select([], [client], [], 60)[1] == [client]
        assert client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) == errno.ECONNREFUSED


def check_a_refused_connection_is_readable_and_can_be_tried_again():
    server, client, epoll = socket.socket(), socket.socket(), select.epoll()
    server.bind(("127.0.0.1", 0))
    client.setblocking(False)
    assert client.connect_ex(server.getsockname()) == errno.EINPROGRESS
    epoll.register(client, select.EPOLLIN | select.EPOLLRDHUP)
    events = select.EPOLLIN | select.EPOLLRDHUP | select.EPOLLERR | select.EPOLLHUP
    assert epoll.poll(60) == [(client.fileno(), events)]
    assert client.connect_ex(server.getsockname()) == errno.ECONNREFUSED
    server.listen()
    assert client.connect_ex(server.getsockname()) == errno.EINPROGRESS
    assert epoll.poll(0.05) == []


def check_interfaces_are_described_by_ioctl():
    any_socket, room = socket.socket(), bytearray(4000)

    def configuration(length, address):
        return struct.unpack(
            "iP", fcntl.ioctl(any_socket, 0x8912, struct.pack("iP", length, address))
        )[0]

    def ask(request, name=b"lo"):
        return fcntl.ioctl(any_socket, request, struct.pack("40s", name))[16:]

    assert configuration(79, address_of(room)) == 40
    assert configuration(len(room), address_of(room)) == configuration(0, 0)
    assert (room[:3], room[16:24]) == (b"lo\0", b"\2\0\0\0\x7f\0\0\1")
    flags, address, mask, mtu, hardware = map(ask, (0x8913, 0x8915, 0x891B, 0x8921, 0x8927))
    assert (flags[0], address[:8], mask[4:8]) == (0x49, room[16:24], b"\xff\0\0\0")
    assert (mtu[:4], hardware[:8]) == (struct.pack("i", 65536), struct.pack("H6x", 772))
    with fails("ENODEV"):
        ask(0x8921, b"none-such")


def check_interfaces_are_listed():
    assert (1, "lo") in socket.if_nameindex()
    assert (socket.if_nametoindex("lo"), socket.if_indextoname(1)) == (1, "lo")


def check_a_reset_ends_a_connection_after_its_data():
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = socket.create_connection(server.getsockname())
        with server.accept()[0] as accepted:
            accepted.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            accepted.send(b"early")
    with fails("ENOTCONN"):
        client.getpeername()
    assert client.recv(9) == b"early"
    with fails("ECONNRESET"):
        client.recv(9)
    with fails("EPIPE"):
        client.send(b"late")


def check_a_datagram_passes_a_socket_that_is_connected_elsewhere():
    busy, free, sender = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(3))
    address = ("127.0.0.1", 0)
    for each in (busy, free):
        each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        each.bind(address)
        address = each.getsockname()
    busy.connect(address)
    sender.sendto(b"hello", address)
    free.settimeout(10)
    assert free.recv(9) == b"hello"


def check_small_buffers_hold_a_sender_back():
    with socket.socket() as server, socket.socket() as client:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        server.bind(("127.0.0.1", 0))
        server.listen()
        client.connect(server.getsockname())
        assert 4096 <= client.send(bytes(1 << 20), socket.MSG_DONTWAIT) < 64 << 10
