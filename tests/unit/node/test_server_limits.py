"""What a caller with no token can make the agent's server hold, and how it stops."""

import json
import socket
import threading
import tracemalloc
from contextlib import ExitStack, contextmanager
from http.client import HTTPResponse

import httpx
import pytest
from testkit.stand_ins.agent import raw, serving, wait_until
from testkit.stand_ins.fake_device import request
from wallet._agent import server
from wallet._agent.orchestrators import STRUCTURED
from wallet._formats import api

MIB = 1 << 20


@contextmanager
def begun(url, path, headers, body=b""):
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=10) as connection:
        connection.sendall(f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n\r\n".encode())
        connection.sendall(body)
        yield connection


def reply(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        return response.status, response.read()


@pytest.fixture
def counter():
    """A server that answers with the length of the body, and its URL."""

    def count(exchange):
        exchange.answer_json(len(exchange.body()))

    routes = [server.Endpoint("POST", "/", count, "", api.MAX_SEALED, chunked=True)]
    made = server.Server(("127.0.0.1", 0), routes, lambda *_: None)
    with serving(made) as url:
        yield made, url


@pytest.mark.parametrize("path", ["/", "/init", "/run"])
def test_json_of_many_items_is_refused_unparsed(agent, path):
    body = json.dumps({"value": [[]] * 10_000})
    answer = agent.http.post(path, content=body, headers={"Content-Type": STRUCTURED})
    assert answer.status_code == 413


def test_a_thousand_tenants_are_not_too_many_items(remote):
    remote.set_tenants([api.Tenant(f"t{number}", "0" * 64) for number in range(1000)])
    assert len(remote.contents()["tenants"]) == 1000


def test_a_head_takes_32_kib(agent):
    head = "GET /healthz HTTP/1.1\nHost: localhost\nX: "
    room = (32 << 10) - len(head) - 2 - 4  # two CRs, and the empty line
    assert [raw(agent.url, head + "x" * size) for size in (room, room + 1)] == [200, 431]
    assert raw(agent.url, f"GET /{'x' * 40_000} HTTP/1.1") == 431
    for _ in range(3):  # each of a connection's requests has as much
        assert agent.http.get("/healthz", headers={"X": "x" * 30_000}).status_code == 200


@pytest.mark.parametrize(
    ("header", "start"),
    [
        (f"Content-Length: {api.MAX_SEALED}", b"x"),
        ("Transfer-Encoding: chunked", b"%x\r\nx" % api.MAX_SEALED),
    ],
)
def test_an_announced_body_reserves_nothing(counter, header, start):
    made, url = counter
    with begun(url, "/", header, start), begun(url, "/", header, start):
        wait_until(lambda: made.buffered == 2, 3)
        with begun(url, "/", f"Content-Length: {2 * MIB}", bytes(2 * MIB)) as honest:
            assert reply(honest) == (200, b"%d" % (2 * MIB))
    wait_until(lambda: made.buffered == 0)


def test_of_three_bodies_that_arrive_together_the_two_that_fit_are_served(counter, monkeypatch):
    made, url = counter
    monkeypatch.setattr(server, "MAX_BUFFERED", 6 * MIB)
    with ExitStack() as stack:
        first, *others = (
            stack.enter_context(begun(url, "/", f"Content-Length: {3 * MIB}", bytes(2 * MIB)))
            for _ in range(3)
        )
        wait_until(lambda: made.buffered == 6 * MIB, 3)
        first.sendall(b"x")
        wait_until(lambda: made.buffered == 4 * MIB, 3)
        for other in others:
            other.sendall(bytes(MIB))
        assert [reply(other)[0] for other in others] == [200, 200]
        first.sendall(bytes(MIB - 1))
        assert reply(first)[0] == 429
        first.sendall(b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert reply(first) == (200, b"0")


def test_a_large_body_is_in_memory_once(counter):
    body = bytes(16 * MIB)
    tracemalloc.start()
    try:
        with begun(counter[1], "/", f"Content-Length: {len(body)}", body) as connection:
            assert reply(connection)[0] == 200
        assert tracemalloc.get_traced_memory()[1] < 18 * MIB
    finally:
        tracemalloc.stop()


def test_many_chunks_make_one_large_body(counter):
    chunks = b"%x\r\n%b\r\n" % (5000, bytes(5000)) * 500 + b"0\r\n\r\n"
    with begun(counter[1], "/", "Transfer-Encoding: chunked", chunks) as connection:
        assert reply(connection) == (200, b"2500000")


def test_a_server_whose_places_are_all_taken_can_stop(counter):
    made, url = counter
    made._places = threading.Semaphore(1)
    accepted = threading.Semaphore(0)
    made.verify_request = lambda *_: accepted.release() or True
    with begun(url, "/", "Content-Length: 1"), begun(url, "/", "Content-Length: 1"):
        assert accepted.acquire(timeout=5) and accepted.acquire(timeout=5)
        (stopping := threading.Thread(target=made.shutdown)).start()
        stopping.join(3)
        assert not stopping.is_alive()


def test_a_drain_that_begins_during_a_reply_waits_for_its_caller(agent, remote):
    message = request("f", bytes(24 * MIB))
    with begun(agent.url, "/v1/invoke", f"Content-Length: {len(message)}", message) as connection:
        connection.recv(1, socket.MSG_PEEK)
        assert remote.drain() == 1
        assert len(reply(connection)[1]) == 24 * MIB
        assert connection.recv(1) == b""
        assert remote.drain() == 1
    wait_until(lambda: remote.drain() == 0)
