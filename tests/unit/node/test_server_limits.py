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
from wallet._agent.admission import Admission
from wallet._agent.orchestrators import STRUCTURED
from wallet._errors import Busy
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
    ("header", "start", "arrived"),
    [
        (f"Content-Length: {api.MAX_SEALED}", b"x", 1),
        ("Transfer-Encoding: chunked", b"%x\r\n%b" % (api.MAX_SEALED, bytes(MIB + 1)), MIB + 1),
    ],
    ids=["length", "chunk"],
)
def test_an_announced_body_reserves_nothing(counter, header, start, arrived):
    made, url = counter
    with begun(url, "/", header, start), begun(url, "/", header, start):
        wait_until(lambda: made.buffered == 2 * arrived, 3)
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
        assert (reply(first)[0], first.recv(1)) == (429, b"")


def test_a_large_body_is_in_memory_once(counter):
    body = bytes(16 * MIB)
    tracemalloc.start()
    try:
        with begun(counter[1], "/", f"Content-Length: {len(body)}", body) as connection:
            assert reply(connection)[0] == 200
        assert tracemalloc.get_traced_memory()[1] < 18 * MIB
    finally:
        tracemalloc.stop()


def test_a_body_that_comes_two_bytes_at_a_time_takes_no_more_memory():
    exchange, size = object.__new__(server.Exchange), 1 << 16
    exchange._piece = lambda _: bytes(2)
    tracemalloc.start()
    try:
        assert len(exchange.read(size)) == size
        assert tracemalloc.get_traced_memory()[1] < 4 * size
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


def test_a_served_caller_makes_way_for_one_that_waits_for_a_place(counter):
    made, url = counter
    made._places = threading.Semaphore(1)
    with begun(url, "/", "Content-Length: 1") as first, begun(url, "/", "X: y") as second:
        wait_until(lambda: made.crowded, 3)
        first.sendall(b"x")
        assert (reply(first), first.recv(1)) == ((200, b"1"), b"")
        first.close()
        assert reply(second) == (200, b"0")


@pytest.mark.parametrize("start", [b"", b"POST / HT"])
def test_the_connection_that_has_been_idle_longest_makes_way(counter, monkeypatch, start):
    made, url = counter
    made._places = threading.Semaphore(3)
    monkeypatch.setattr(server, "_GRACE_SECONDS", 0)
    with ExitStack() as stack:
        busy = stack.enter_context(begun(url, "/", "Content-Length: 1\r\nExpect: 100-continue"))
        assert b" 100 " in busy.recv(100)
        idle = []
        for _ in range(2):
            idle.append(stack.enter_context(socket.create_connection(made.server_address, 10)))
            idle[-1].sendall(start)
            wait_until(lambda: len(made.idle) == len(idle))
        assert reply(stack.enter_context(begun(url, "/", "X: y"))) == (200, b"0")
        assert (reply(idle[0])[0], idle[0].recv(1)) == (429, b"")
        busy.sendall(b"x")
        idle[1].sendall(b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\n".removeprefix(start))
        assert [reply(busy), reply(idle[1])] == [(200, b"1"), (200, b"0")]
    assert not made.errors


def test_a_new_connection_has_time_to_send_its_request(counter, monkeypatch):
    made = counter[0]
    monkeypatch.setattr(server, "_GRACE_SECONDS", 60)
    with socket.create_connection(made.server_address, 10) as first:
        wait_until(lambda: made.idle)
        made._displace()
        first.sendall(b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert reply(first) == (200, b"0")


def test_admitted_requests_leave_places_for_other_apps_and_other_routes():
    def fill(app):
        for count in range(server.MAX_CONNECTIONS):
            try:
                admission.enter(app, None)
            except Busy:
                return count

    admission = Admission()
    for _ in range(128):
        admission.enter(b"a", None)
    assert [fill(bytes([app])) for app in range(5)] == [96, 8, 8, 8, 0]
    assert admission.unfinished < server.MAX_CONNECTIONS


@pytest.mark.parametrize(
    "sent", [b"POST / HT", b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1\r\n\r\n"]
)
def test_an_idle_connection_is_closed(counter, monkeypatch, sent):
    monkeypatch.setattr(api, "IDLE_SECONDS", 1)
    with socket.create_connection(counter[0].server_address, timeout=10) as connection:
        connection.sendall(sent)
        assert connection.recv(1) == b""


@pytest.mark.parametrize(
    ("headers", "body", "status"),
    [
        ("Transfer-Encoding: chunked\r\nContent-Length: 5", b"0\r\n\r\n", 400),
        ("Transfer-Encoding: gzip, chunked", b"0\r\n\r\n", 411),
        ("Content-Length : 1", b"x", 400),
        ("X: y\nContent-Length: 1", b"x", 400),
        ("Transfer-Encoding: chunked", b"1\r\nxy\r\n0\r\n\r\n", 400),
        ("Transfer-Encoding: chunked", b"0\r\nHost: trailer\r\n\r\n", 400),
        ("Transfer-Encoding: chunked", b"0\r\nX: " + b"x" * 70_000, 431),
        ("Transfer-Encoding: chunked", b"1;" + b"x" * 70_000, 431),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_doubtful_framing_is_refused_and_ends_the_connection(counter, headers, body, status):
    with begun(counter[1], "/", headers, body) as connection:
        assert (reply(connection)[0], connection.recv(1)) == (status, b"")


def test_chunks_cannot_pass_the_limit_of_a_route(counter):
    made, url = counter
    made._plain["POST", "/"] = made.routes[0]._replace(limit=3)
    for chunks, status in ((b"3\r\nabc\r\n", 200), (b"2\r\nab\r\n" * 2, 413)):
        with begun(url, "/", "Transfer-Encoding: chunked", chunks + b"0\r\n\r\n") as connection:
            assert reply(connection)[0] == status


def test_requests_that_arrive_together_are_answered_in_order(counter):
    head = b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
    rest = b"a" + head % 2 + b"bb" + head % 0 + b"not HTTP\r\n"
    with begun(counter[1], "/", "Content-Length: 1", rest) as connection:
        answers = connection.makefile("rb").read().split(b"HTTP/1.1 ")[1:]
    assert [each[:3] for each in answers] == [b"200"] * 3 + [b"400"]
    assert [each[-1:] for each in answers[:3]] == [b"1", b"2", b"0"]


def test_an_offer_of_http_2_is_declined_and_its_body_served(counter):
    offer = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nContent-Length: 3"
    with begun(counter[1], "/", offer, b"abc") as connection:
        assert reply(connection) == (200, b"3")
    assert raw(counter[1], "CONNECT localhost:1 HTTP/1.1\nHost: localhost") == 400
