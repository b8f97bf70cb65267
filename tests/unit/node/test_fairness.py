"""Apps share a node's time equally, and a request that waits holds no slot."""

import errno
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from unittest import mock

import pytest
from testkit.stand_ins.agent import wait_until
from testkit.stand_ins.fake_device import answer, bundle, request
from wallet import Unavailable, _network
from wallet.guest import _calls, _processes, _relay, _shares, _slots
from wallet.guest._device import Op, Status
from wallet.guest._shares import NEW, PAUSED, WOKEN, Shares

TURN_MS = 50  # the driver's
OTHER = b"b" * 48


@dataclass(eq=False)
class Caller:
    """Sends one request after another, which computes for `work` ms and then `sleeps`."""

    app: bytes
    work: float
    sleeps: int = 0
    thinks: int = 1
    left: float = 0
    since: int = 0
    served: int = 0


def simulate(cpus, callers, milliseconds=10_000):
    """Each app's CPU time. Holders of slots share the vCPUs equally, as under Linux."""
    shares, holding, used = Shares(cpus), [], Counter()
    due = {caller: (0, NEW) for caller in callers}
    for now in range(milliseconds):
        for caller, (when, queue) in list(due.items()):
            if when <= now:
                del due[caller]
                if queue != PAUSED:
                    caller.left = caller.work
                if queue == NEW:
                    caller.has_slept = not caller.sleeps
                if shares.take(caller.app, queue, now / 1000):
                    caller.since = now
                    holding.append(caller)
                else:
                    shares.ask(caller.app, caller, queue)
        for caller in shares.grants(now / 1000):
            caller.since = now
            holding.append(caller)
        speed = min(1, cpus / max(1, len(holding)))
        for caller in list(holding):
            caller.left -= speed
            used[caller.app] += speed
            if caller.left > 0 and now - caller.since < TURN_MS:
                continue
            holding.remove(caller)
            shares.give_back(caller.app)
            if caller.left > 0:
                due[caller] = (now, PAUSED)
            elif not caller.has_slept:
                caller.has_slept, due[caller] = True, (now + caller.sleeps, WOKEN)
            else:
                shares.note_end(caller.app, now / 1000)
                shares.leave(caller.app)
                caller.served += 1
                due[caller] = (now + 1 + caller.thinks, NEW)
    return used


def crowd(count, app, work, **more):
    return [Caller(app, work, **more) for _ in range(count)]


@pytest.mark.parametrize(("cpus", "least"), [(1, 0.5), (2, 0.95), (4, 0.95), (16, 0.95)])
def test_a_quick_app_keeps_its_speed_beside_spinners_and_sleepers(cpus, least):
    alone, beside = crowd(2, b"quick", 4)
    simulate(cpus, [alone])
    spinners, sleepers = crowd(8, b"busy", 500), crowd(32, b"busy", 1, sleeps=1000)
    simulate(cpus, [*spinners, *sleepers, beside])
    assert beside.served / alone.served >= least
    assert all(each.served for each in spinners + sleepers)


@pytest.mark.parametrize("cpus", [1, 2, 6])
def test_busy_apps_get_equal_time_however_many_requests_each_has(cpus):
    used = simulate(cpus, crowd(100, b"a", 700) + crowd(3, b"b", 90) + crowd(40, b"c", 5), 4000)
    assert min(used.values()) > 0.9 * max(used.values())
    assert sum(used.values()) > 0.98 * cpus * 4000


def test_more_apps_than_slots_take_turns():
    used = simulate(2, [each for n in range(80) for each in crowd(2, bytes([n]), 9999)], 5000)
    assert len(used) == 80 and min(used.values()) > 0.9 * max(used.values())


def test_a_busy_app_gets_what_the_others_do_not_want():
    assert simulate(8, crowd(20, b"busy", 900) + crowd(1, b"quick", 4))[b"busy"] > 0.98 * 70_000
    rare = crowd(1, b"quick", 4, thinks=5000)
    assert simulate(2, crowd(20, b"busy", 900) + rare)[b"busy"] > 0.97 * 20_000


def test_an_app_begins_only_so_many_requests():
    simulate(2, callers := crowd(100, b"a", 9999), 5000)
    assert sum(each.left < 9999 for each in callers) == _shares.MAX_BEGUN


def test_many_apps_begin_only_so_many_together_and_a_newcomer_is_served():
    callers = [each for n in range(7) for each in crowd(32, bytes([n]), 1, sleeps=9999)]
    simulate(2, [*callers, quick := Caller(b"quick", 4)], 1000)
    assert 56 <= sum(each.left < 1 for each in callers) < 80 and quick.served > 50


def test_requests_that_may_not_begin_claim_no_vcpu():
    used = simulate(2, crowd(40, b"asleep", 1, sleeps=9999) + crowd(4, b"busy", 900), 3000)
    assert used[b"busy"] > 0.95 * 6000


@pytest.fixture
def request_fixture(request):
    return request.getfixturevalue


@pytest.fixture
def one_slot(monkeypatch, request_fixture, image):
    monkeypatch.setattr(_shares, "MAX_SLOTS", 1)
    monkeypatch.setattr(_shares, "SLOTS_PER_CPU", 0)
    monkeypatch.setattr(_slots, "WAIT_SECONDS", 5)
    monitor = request_fixture("monitor")  # which reads those
    monitor.add_zygote(*image)
    monitor.add_function(bundle("f", image[1]))
    monitor.add_function(bundle("f", image[1], app=OTHER))
    return monitor


@pytest.mark.parametrize("status", [Status.SLEEP, Status.IO, Status.NEED_BUFFER])
def test_a_request_that_waits_holds_no_slot(one_slot, device, monkeypatch, status):
    def wait(*_):
        with ThreadPoolExecutor(1) as pool:
            meanwhile.append(pool.submit(one_slot.invoke, request("f", b"second")).result())
        return b""

    meanwhile = []
    monkeypatch.setattr(_calls.time, "sleep", wait)
    monkeypatch.setattr(_processes.Trustlet, "_answer_io", wait)
    device.script[Op.INVOKE] = [answer(status, 100, resume=True)]
    with one_slot.scheduler.serve(request("f", b"first"), reserve=wait) as (reply, _):
        wait()  # as while a slow caller reads it
    assert (reply, meanwhile) == (b"first", [b"second"] * 2)


def test_a_spinner_makes_way_and_then_gets_short_slices(one_slot, device):
    def spin():
        if not others:
            others.append(pool.submit(one_slot.invoke, request("f", b"quick", OTHER)))
            wait_until(lambda: one_slot.scheduler.waiting == 1)
        return answer(Status.AGAIN, resume=True)

    others = []
    device.script[Op.INVOKE] = [spin]
    with ThreadPoolExecutor(1) as pool:
        assert one_slot.invoke(request("f", b"spun")) == b"spun"
    first, second = device.made(Op.INVOKE)
    assert (first[2], others[0].result()) == (0, b"quick")
    assert device.calls[-2:] == [second, (Op.RUN, first[1], _slots.SHARED_SLICE_US, b"")]


def test_a_start_goes_on_while_others_wait_for_it(one_slot, device):
    def load():
        calls.extend(pool.submit(one_slot.invoke, request("f", b"x")) for _ in range(3))
        wait_until(lambda: one_slot.scheduler.waiting == 3)
        return answer(Status.AGAIN, resume=True)

    calls = []
    device.script[Op.RUN] = [load, *[answer(Status.AGAIN, resume=True)] * 5]
    pool = ThreadPoolExecutor(4)
    first = threading.Thread(target=one_slot.invoke, args=[request("f")], daemon=True)
    first.start()
    first.join(20)
    assert [call.result(20) for call in calls] == [b"x"] * 3
    assert len(device.made(Op.CREATE_ZYGOTE)) == 1


def test_an_app_that_is_not_here_reserves_nothing(one_slot, device):
    with pytest.raises(Unavailable, match="not deployed"):
        one_slot.invoke(request("f", app=b"c" * 48))
    one_slot.invoke(request("f"))
    assert [slice_us for _, _, slice_us, _ in device.made(Op.INVOKE)] == [0]


@pytest.mark.parametrize(("limit", "begun"), [(256, 32), (3, 3)])
def test_of_200_sleepers_few_begin_none_fails_and_another_app_is_served(
    monitor, device, app, image, monkeypatch, limit, begun
):
    def sleep(_):
        asleep.append(None)
        assert end.wait(30)

    asleep, end = [], threading.Event()
    monkeypatch.setattr(_calls, "time", mock.Mock(sleep=sleep, monotonic=lambda: 0))
    monitor.add_zygote(*image)
    monitor.add_function(bundle("f", image[1], app=OTHER))
    message = app.deploy(monitor, "f", requests=limit).request("f", b"x")
    monitor.invoke(message)
    device.script[Op.INVOKE] = [answer(Status.SLEEP, 10**9, resume=True)] * 200
    with ThreadPoolExecutor(200) as pool:
        try:
            calls = [pool.submit(monitor.invoke, message) for _ in range(200)]
            wait_until(lambda: len(asleep) >= begun)
            wait_until(lambda: len(asleep) + monitor.scheduler.waiting == 200)
            assert len(asleep) == begun
            device.script[Op.INVOKE] = []
            assert monitor.invoke(request("f", b"other", OTHER)) == b"other"
        finally:
            end.set()
    assert [call.result() for call in calls] == [b"x"] * 200


def test_a_request_counts_until_its_reply_has_been_read(one_slot, monkeypatch):
    monkeypatch.setattr(_shares, "MAX_BEGUN", 1)
    monkeypatch.setattr(_slots, "WAIT_SECONDS", 0.01)
    with one_slot.scheduler.serve(request("f")), pytest.raises(Unavailable, match="had no turn"):
        one_slot.invoke(request("f"))
    with pytest.raises(ConnectionError), one_slot.scheduler.serve(request("f")):
        raise ConnectionError
    for _ in range(2):
        with pytest.raises(Unavailable, match="not deployed"):
            one_slot.invoke(request("missing"))
    assert one_slot.invoke(request("f", b"x")) == b"x"


def test_taking_turns_needs_no_descriptor(one_slot, device, monkeypatch):
    def sleep(_):
        with mock.patch("builtins.open", side_effect=OSError(errno.EMFILE, "")):
            with pytest.raises(Unavailable, match="had no turn"):
                one_slot.invoke(request("f"))
            assert one_slot.invoke(request("f", b"other", OTHER)) == b"other"

    monkeypatch.setattr(_shares, "MAX_BEGUN", 1)
    monkeypatch.setattr(_slots, "WAIT_SECONDS", 0.01)
    monkeypatch.setattr(_calls, "time", mock.Mock(sleep=sleep, monotonic=lambda: 0))
    device.script[Op.INVOKE] = [answer(Status.SLEEP, 10**9, resume=True)]
    assert one_slot.invoke(request("f", b"x")) == b"x"


def test_the_sockets_of_an_app_and_of_all_apps_are_limited(monkeypatch):
    def ask(relay, kind, number):
        asked = _relay.HEADER.pack(kind, number, 9) + _network.HOST_NAME.encode()
        return _relay.RESULT.unpack(relay.answer(asked, 10**9))[0]

    monkeypatch.setattr(_relay, "MAX_APP_SOCKETS", 2)
    monkeypatch.setattr(_relay, "MAX_NODE_SOCKETS", 3)
    monkeypatch.setattr(_relay, "_open", Counter())
    monkeypatch.setattr(_relay.socket, "socket", made := mock.MagicMock())
    network, udp = _network.Network(host_ports=(9,)), _relay.Kind.CONNECT_UDP
    first, second, other = (_relay.Relay(network, app) for app in (b"a", b"a", b"b"))
    assert [ask(first, udp, 0), ask(second, udp, 0), ask(first, udp, 1)] == [0, 0, -errno.ENFILE]
    assert [ask(other, udp, 0), ask(other, udp, 1)] == [0, -errno.ENFILE]
    assert [ask(first, _relay.Kind.CLOSE, 0), ask(other, udp, 1)] == [0, 0]
    second.close()
    made.side_effect = OSError(errno.EMFILE, "")
    assert ask(first, udp, 0) == -errno.EMFILE
    other.close()
    assert not _relay._open
