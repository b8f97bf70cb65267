"""wallet.guest against a stand-in for the device."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from testkit.stand_ins.agent import wait_until
from testkit.stand_ins.fake_device import APP, answer, bundle, request, write_image
from wallet import OutcomeUnknown, Unavailable, VerificationError, WalletError
from wallet._errors import Busy, CallerRefused, Replayed, StaleApp
from wallet._formats.manifest import CHUNK_SIZE
from wallet._formats.routing import Route
from wallet.guest import Monitor, _calls, _catalog, _processes, _shares
from wallet.guest._device import Cause, Op, Status
from wallet.guest._idle import Idle
from wallet.guest._image import Image


@pytest.fixture
def trustlet(monitor, image):
    return monitor.create_zygote(image[0]).create_trustlet(bundle("f", image[1]))


@pytest.fixture
def deployed(monitor, image):
    monitor.add_zygote(*image)
    for name in "fgh":
        monitor.add_function(bundle(name, image[1]))
    return monitor


def start(monitor, name):
    with monitor.scheduler.serve(request(name)) as (_, how):
        return how


def test_outside_a_node_the_error_says_what_to_do():
    with pytest.raises(Unavailable, match="wallet exec"):
        Monitor()


def test_a_bundle_is_imported_once_for_all_its_trustlets(monitor, device, image):
    zygote = monitor.create_zygote(image[0])
    for name in "ffg":
        zygote.create_trustlet(bundle(name, image[1]))
    assert monitor.info()[2:5] == (1, 2, 3)


def test_a_request_that_was_taken_is_resumed_and_never_sent_again(trustlet, device):
    device.script[Op.INVOKE] = [answer(Status.AGAIN), answer(Status.NEED_CHUNK, 7, resume=True)]
    device.script[Op.RUN] = [answer(Status.SLEEP, 50_000_000), answer(Status.AGAIN)]
    device.calls.clear()
    began = time.monotonic()
    assert trustlet.invoke(request("f", b"x" * 200_000)) == b"x" * 200_000
    assert time.monotonic() - began >= 0.05
    ops = [call[0] for call in device.calls]
    assert ops == [Op.INVOKE, Op.INVOKE, Op.FILL_ZYGOTE, Op.RUN, Op.RUN, Op.RUN, Op.RUN]


@pytest.mark.parametrize(("start", "most", "loaded"), [(21, 512, 21), (999, 512, 30), (21, 9, 9)])
def test_the_start_of_an_image_is_loaded_once_before_it_runs(
    monitor, device, tmp_path, monkeypatch, start, most, loaded
):
    monkeypatch.setattr(_processes, "_MOST_START", most)
    write_image(tmp_path / "start", chunks=30, start=start)
    monitor.create_zygote(tmp_path / "start")
    fills = sorted((first, data[::CHUNK_SIZE]) for *_, first, data in device.made(Op.FILL_ZYGOTE))
    assert b"".join(data for _, data in fills) == bytes(range(loaded))
    assert all(data[0] == first for first, data in fills)
    assert device.made(Op.RUN) == device.calls[-1:]


def test_a_chunk_that_another_thread_finds_damaged_ends_the_zygote(
    monitor, device, tmp_path, monkeypatch
):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1})
    both, caller = threading.Barrier(2, timeout=30), threading.current_thread()

    def fill():
        both.wait()
        if threading.current_thread() is not caller:
            return answer(Status.REFUSED, message="a chunk does not match")

    device.script[Op.FILL_ZYGOTE] = [fill, fill]
    write_image(tmp_path / "start", chunks=16, start=16)
    with pytest.raises(VerificationError, match="a chunk does not match"):
        monitor.create_zygote(tmp_path / "start")
    assert (device.handles, device.made(Op.RUN)) == ({}, [])


def test_read_ahead_grows_in_a_sequential_run_and_stops_at_the_end(monitor, device, image):
    device.script[Op.RUN] = [answer(Status.NEED_CHUNK, n) for n in (10, 12, 16, 50, 99)]
    monitor.create_zygote(image[0])
    fills = [(first, data[::CHUNK_SIZE]) for _, _, first, data in device.made(Op.FILL_ZYGOTE)]
    runs = [(10, 12), (12, 16), (16, 24), (50, 52), (99, 100)]
    assert fills == [(first, bytes(range(first, end))) for first, end in runs]


@pytest.mark.parametrize(
    ("interruption", "error"),
    [
        (answer(Status.NEED_MEMORY), Unavailable),
        (answer(Status.NO_SUCH_HANDLE), Unavailable),
        (answer(Status.REFUSED, cause=Cause.UNKNOWN_CHANNEL), Unavailable),
        (answer(Status.REFUSED, cause=Cause.UNKNOWN_APP), Unavailable),
        (answer(Status.REFUSED, message="its channel is not open"), VerificationError),
        (answer(Status.REFUSED, message="it was changed"), VerificationError),
        (answer(Status.REFUSED, cause=Cause.STALE), StaleApp),
        (answer(Status.REFUSED, cause=Cause.CALLER), CallerRefused),
        (answer(Status.REFUSED, cause=Cause.REPLAYED), Replayed),
        (answer(Status.REFUSED, resume=True, cause=Cause.STALE), OutcomeUnknown),
        (answer(Status.NEED_MEMORY, resume=True), OutcomeUnknown),
        (answer(Status.NO_SUCH_HANDLE, resume=True), OutcomeUnknown),
        (answer(Status.REFUSED, resume=True, message="it was changed"), OutcomeUnknown),
        (WalletError("the driver failed"), OutcomeUnknown),
    ],
)
def test_only_a_request_that_did_not_run_is_safe_to_retry(trustlet, device, interruption, error):
    device.script[Op.INVOKE] = [interruption]
    with pytest.raises(error):
        trustlet.invoke(request("f"))


def test_busy_is_retried_for_a_while(trustlet, device, monkeypatch):
    monkeypatch.setattr(_calls, "_BUSY_WAITS_SECONDS", (0.001, 0.001))
    device.script[Op.INVOKE] = [answer(Status.BUSY)] * 2
    assert trustlet.invoke(request("f", b"x")) == b"x"
    device.script[Op.INVOKE] = [answer(Status.BUSY)] * 3
    with pytest.raises(Unavailable, match="busy"):
        trustlet.invoke(request("f"))


def test_ctrl_c_leaves_the_trustlet_idle(trustlet, device):
    device.script[Op.INVOKE] = [answer(Status.AGAIN, resume=True)]
    device.script[Op.RUN] = [KeyboardInterrupt()]
    with pytest.raises(KeyboardInterrupt):
        trustlet.invoke(request("f"))
    assert device.calls[-1][0] is Op.ROLLBACK


def test_a_zygote_that_dies_is_deleted_and_its_log_shown(monitor, device, image):
    device.script[Op.RUN] = [answer(Status.FAILED, output=b"ImportError: x", message="it exited")]
    with pytest.raises(WalletError, match="it exited\nImportError: x"):
        monitor.create_zygote(image[0])
    assert not device.handles


def test_an_image_of_another_measurement_or_length_is_refused(monitor, image):
    with pytest.raises(VerificationError, match="zygote image measures"):
        monitor.add_zygote(image[0], bytes(48))
    image[0].write_bytes(image[0].read_bytes()[:-1])
    with pytest.raises(VerificationError, match="zygote image has"):
        monitor.add_zygote(*image)


def test_starts_are_cold_then_lukewarm_then_warm(deployed, device):
    assert [start(deployed, name) for name in "fgf"] == ["cold", "lukewarm", "warm"]
    deployed.scheduler.evict(zygotes=False)
    assert deployed.info()[2:5] == (1, 0, 0)
    assert start(deployed, "f") == "lukewarm"
    deployed.scheduler.evict(zygotes=True)
    assert not device.handles
    assert start(deployed, "f") == "cold"


def test_a_function_that_the_monitor_deleted_is_said_to_be_withdrawn(deployed, device):
    start(deployed, "f")
    device.handles.clear()
    with pytest.raises(Unavailable, match="no longer deployed here"):
        start(deployed, "f")


def test_eviction_waits_for_the_rollback_of_an_answered_request(deployed, device):
    with ThreadPoolExecutor(1) as pool, deployed.scheduler.serve(request("f")):
        pool.submit(deployed.scheduler.evict, zygotes=True)
        time.sleep(0.1)
    assert not device.handles


def test_a_new_bundle_replaces_the_warm_function_and_the_same_one_does_not(deployed, image):
    start(deployed, "f")
    deployed.add_function(bundle("f", image[1]))
    assert start(deployed, "f") == "warm"
    deployed.add_function(bundle("f", image[1], b"new"))
    assert start(deployed, "f") == "lukewarm"
    assert deployed.info().functions == 1


@pytest.fixture(autouse=True)
def _slots_for_four_whatever_the_machine(monkeypatch):
    monkeypatch.setattr(_shares, "SLOTS_PER_CPU", 4)


def test_requests_at_once_share_one_start_and_get_a_trustlet_each(deployed, device):
    together = threading.Barrier(4, timeout=30)
    device.script[Op.INVOKE] = [lambda: together.wait() and None] * 4
    bodies = [bytes([number]) for number in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda body: deployed.invoke(request("f", body)), bodies)) == bodies
    assert deployed.info()[2:5] == (1, 1, 4)


@pytest.mark.parametrize("op", [Op.CREATE_ZYGOTE, Op.CREATE_FUNCTION])
def test_requests_at_once_share_a_failed_start_and_a_later_one_tries_again(deployed, device, op):
    def fail():
        wait_until(lambda: deployed.scheduler.describe()["functions"][0]["running"] == 4)
        time.sleep(0.2)  # for the last of them to reach the lock
        return answer(Status.FAILED, message="it hung")

    device.script[op] = [fail]
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(deployed.invoke, request("f")) for _ in range(4)]
    assert [str(call.exception()) for call in calls] == ["it hung"] * 4
    assert deployed.invoke(request("f", b"body")) == b"body"


def test_short_memory_evicts_the_function_idle_longest_but_none_in_use(deployed, device):
    for name in "fgh":
        start(deployed, name)
    device.script[Op.INVOKE] = [answer(Status.NEED_MEMORY)]
    start(deployed, "f")
    assert [start(deployed, name) for name in "fhg"] == ["warm", "warm", "lukewarm"]
    device.script[Op.INVOKE] = [answer(Status.NEED_MEMORY)] * 3
    with pytest.raises(Busy, match="busy and out of memory"):
        start(deployed, "f")
    assert start(deployed, "f") == "warm"


def test_a_thousand_functions_stay_warm(deployed, device, image):
    names = [f"f{number}" for number in range(1000)]
    for name in names:
        deployed.add_function(bundle(name, image[1]))
        start(deployed, name)
    device.calls.clear()
    assert {start(deployed, name) for name in names} == {"warm"}
    assert [call[0] for call in device.calls] == [Op.INVOKE, Op.ROLLBACK] * 1000
    assert deployed.scheduler.describe()["starts"] == {"cold": 1, "lukewarm": 999, "warm": 1000}


@pytest.mark.parametrize("cause", [Cause.HEAP_FULL, Cause.TOO_MANY_HANDLES])
def test_a_monitor_that_is_full_gets_an_eviction_too(deployed, device, cause):
    start(deployed, "f")
    full = answer(Status.BUSY, cause=cause)
    device.script[Op.CREATE_FUNCTION] = [full]
    assert [start(deployed, name) for name in "gf"] == ["lukewarm", "lukewarm"]
    assert deployed.scheduler.describe()["evictions"] == 1


def test_trustlets_follow_the_load(deployed):
    def trustlets_after(at_once):
        with ExitStack() as running:
            for _ in range(at_once):
                running.enter_context(deployed.scheduler.serve(request("f")))
        deployed.scheduler.trim()
        return deployed.info().trustlets

    assert [trustlets_after(at_once) for at_once in (1, 5, 3, 0, 0)] == [1, 5, 3, 1, 1]


@pytest.mark.parametrize("replacements", [0, 1, 2])
def test_a_request_that_is_refused_for_a_replaced_function_enters_once_more(
    deployed, device, image, replacements
):
    def replace():
        with deployed._ordering:  # as when the monitor has a roster before the catalog does
            refused.set()
            time.sleep(0.1)
            deployed.add_function(bundle("f", image[1], b"%d" % len(device.calls)))

    def refuse():
        if replacements:
            refused.clear()
            threading.Thread(target=replace).start()
            assert refused.wait(10)
        return answer(Status.REFUSED, message="another version")

    refused = threading.Event()
    device.script[Op.INVOKE] = [refuse] * max(1, replacements)
    if replacements == 1:
        assert deployed.invoke(request("f", b"x")) == b"x"
    else:
        with pytest.raises(VerificationError, match="another version"):
            deployed.invoke(request("f"))
    assert len(device.made(Op.INVOKE)) == min(2, replacements + 1)
    deployed.scheduler.trim()
    assert deployed.info().functions == (replacements < 2)


def test_a_function_replaced_while_it_runs_goes_at_the_next_trim(deployed, image):
    with deployed.scheduler.serve(request("f")):
        deployed.add_function(bundle("f", image[1], b"new"))
        assert deployed.info().functions == 1
    deployed.scheduler.trim()
    assert deployed.info().functions == 0


def test_a_missing_or_damaged_image_is_pulled_on_a_cold_start(monitor, device, image):
    pulled = []
    monitor.add_function(bundle("f", image[1]))
    assert monitor.scheduler.lacking(Route(APP, "f")) == "f"
    monitor.scheduler.pull = lambda measurement: pulled.append(measurement) or Image(image[0])
    assert monitor.scheduler.lacking(Route(APP, "f")) is None
    assert [start(monitor, "f") for _ in range(2)] == ["cold", "warm"]
    device.script[Op.INVOKE] = [answer(Status.NEED_CHUNK)]
    device.script[Op.FILL_ZYGOTE] = [answer(Status.REFUSED, message="zygote chunk changed")]
    with pytest.raises(VerificationError, match="zygote chunk"):
        start(monitor, "f")
    assert start(monitor, "f") == "cold"
    assert pulled == [image[1]] * 2
    assert monitor.info()[2:5] == (1, 1, 1)


def test_bundles_past_the_limit_are_refused_and_the_old_one_stays(deployed, image, monkeypatch):
    monkeypatch.setattr(_catalog, "MAX_BUNDLE_BYTES", 2000)
    with pytest.raises(Unavailable, match="in all"):
        deployed.add_function(bundle("f", image[1], bytes(2000)))
    assert deployed.invoke(request("f", b"x")) == b"x"


def test_a_damaged_image_can_be_sent_again(deployed, device, image):
    device.script[Op.RUN] = [answer(Status.NEED_CHUNK)]
    device.script[Op.FILL_ZYGOTE] = [answer(Status.REFUSED, message="zygote chunk changed")]
    with pytest.raises(VerificationError, match="zygote chunk"):
        start(deployed, "f")
    assert not deployed.scheduler.has_zygote(image[1])
    deployed.add_zygote(*image)
    assert start(deployed, "f") == "cold"


def test_kept_state_that_cannot_be_deleted_does_not_fail_the_next_reply(trustlet, device):
    idle = Idle()
    idle.keep(b"channel", trustlet)
    device.script[Op.DELETE] = [Unavailable("busy")]
    idle.keep(b"channel", newer := object())
    assert not device.script[Op.DELETE] and idle.take((), b"channel") is newer


def test_only_unused_images_are_dropped(deployed, image, tmp_path):
    unused = write_image(tmp_path / "unused", salt=1)
    deployed.add_zygote(tmp_path / "unused", unused)
    deployed.scheduler.drop_unused_zygotes()
    assert [deployed.scheduler.has_zygote(each) for each in (image[1], unused)] == [True, False]


def test_a_damaged_chunk_in_the_middle_of_a_request_is_not_safe_to_retry(trustlet, device):
    device.script[Op.INVOKE] = [answer(Status.NEED_CHUNK, resume=True)]
    device.script[Op.FILL_ZYGOTE] = [answer(Status.REFUSED, message="zygote chunk changed")]
    with pytest.raises(OutcomeUnknown, match="zygote chunk"):
        trustlet.invoke(request("f"))


def test_a_zygote_that_never_gets_ready_is_deleted(monitor, device, image, monkeypatch):
    monkeypatch.setattr(_processes, "_ZYGOTE_SECONDS", 0.05)
    device.script[Op.RUN] = [answer(Status.SLEEP, 1 << 62, resume=True)] * 2
    with pytest.raises(WalletError, match="did not reach its ready point"):
        monitor.create_zygote(image[0])
    assert not device.handles


def test_an_app_at_its_limit_loses_its_idle_functions_and_then_its_idle_trustlets(deployed, device):
    start(deployed, "g")
    with deployed.scheduler.serve(request("f")), deployed.scheduler.serve(request("f")):
        pass
    full = answer(Status.BUSY, resume=True, cause=Cause.APP_MEMORY_FULL)
    seen = []
    device.script[Op.INVOKE] = [full]
    device.script[Op.RUN] = [lambda: seen.append(deployed.info()[2:5]) or full] * 3
    assert deployed.invoke(request("f", b"x")) == b"x"
    assert seen == [(1, 1, 2), (1, 1, 1), (1, 1, 1)]


def test_a_reply_in_the_guest_does_not_wait_for_the_rollback(deployed, device):
    deployed.invoke(request("f"))
    assert device.calls[-1][0] is Op.INVOKE
    deployed.trim()
    assert [call[0] for call in device.calls[-2:]] == [Op.PARK, Op.RELEASE]
