"""The sealed records that a node keeps for providers."""

import random

import pytest
from testkit.stand_ins.fake_device import APP, answer, record, request
from wallet.guest import _records
from wallet.guest._device import Op, Status

OTHER = b"b" * 48
COST = len(record(0)) + _records._OVERHEAD


@pytest.fixture
def records():
    return _records.Records()


def test_a_record_is_kept_for_its_app_and_is_no_part_of_the_reply(remote, device):
    for number in range(2):
        device.script[Op.INVOKE] = [answer(Status.DONE, output=b"reply", record=record(number))]
        assert remote.invoke(request("f")) == b"reply"
    assert remote.records(APP, 0) == [record(0), record(1)]
    assert remote.records(APP, 1) == [record(1)]
    assert remote.records(APP, 10**18 - 1) == remote.records(OTHER, 0) == []


def test_pages_give_each_record_once_and_in_order(records, monkeypatch):
    monkeypatch.setattr(_records, "_PAGE", 10 * len(record(0)))
    for number in random.Random(0).sample(range(300), 300):  # as requests end in any order
        records.add(APP, record(number))
    read = []
    while page := records.page(APP, len(read)):
        assert len(page) <= 11
        read += page
    assert read == list(map(record, range(300)))


def test_a_record_that_is_larger_than_a_page_is_given(records, monkeypatch):
    monkeypatch.setattr(_records, "_PAGE", 1000)
    for number in range(2):
        records.add(APP, record(number, 2000))
    assert [records.page(APP, n) for n in range(2)] == [[record(n, 2000)] for n in range(2)]


def test_past_its_limit_an_app_loses_its_own_oldest(records, monkeypatch):
    monkeypatch.setattr(_records, "MAX_APP_BYTES", 3 * COST)
    records.add(OTHER, record(0))
    for number in range(10):
        records.add(APP, record(number))
    assert records.page(APP, 0) == [record(7), record(8), record(9)]
    assert records.page(OTHER, 0) == [record(0)]


def test_past_the_node_s_limit_the_app_with_the_most_loses(records, monkeypatch):
    monkeypatch.setattr(_records, "MAX_BYTES", 10 * COST)
    for app, count in ((APP, 10), (OTHER, 3)):
        for number in range(count):
            records.add(app, record(number))
    assert records.page(APP, 0) == list(map(record, range(3, 10)))
    assert records.page(OTHER, 0) == list(map(record, range(3)))
