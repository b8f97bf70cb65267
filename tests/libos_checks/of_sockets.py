"""Sockets within the trustlet, and waiting on several descriptors."""

import asyncio
import errno
import os
import select
import socket
import struct
import tempfile
import threading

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
