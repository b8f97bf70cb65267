"""Bytes and data objects as events and results, and streams that are sealed without copies."""

import array
import tracemalloc

import cbor2
import pytest
from testkit.stand_ins.host_monitor import RETURNED, chip, reply_with
from testkit.stand_ins.sender import Sender
from wallet import FunctionError, VerificationError
from wallet._formats import crypto

CHUNK = crypto.CHUNK


def as_object(data):
    return cbor2.dumps(cbor2.CBORTag(64, data))


@pytest.mark.parametrize(
    "length", [0, 23, 24, 256, CHUNK - 5, CHUNK - 3, CHUNK - 2, CHUNK, 2 * CHUNK - 7, 2 * CHUNK - 5]
)
def test_a_memoryview_goes_as_a_data_object_and_comes_back_as_bytes(host, client, length):
    data = (bytes(range(251)) * 600)[:length]
    for event in (memoryview(data), data):
        value = client.invoke("score", event, receipt=False).value
        assert (type(value), value) == (bytes, data)
    assert host.inputs == [as_object(data), cbor2.dumps(data)]


def test_a_memoryview_of_any_shape_goes_as_its_bytes(client):
    for view in (memoryview(array.array("I", [1, 2])), memoryview(b"abcdef")[::2]):
        assert client.invoke("score", view).value == view.tobytes()


@pytest.mark.parametrize("output", [as_object("text"), b"\x81" + as_object(b""), b"\xd8\x40"])
def test_only_a_whole_value_of_bytes_is_a_data_object(host, client, output):
    host.handler = lambda _: (RETURNED, output, b"")
    with pytest.raises(FunctionError, match="not a valid value"):
        client.invoke("score", 1)


@pytest.mark.parametrize("kind", [bytes, memoryview])
def test_a_receipt_is_of_bytes_however_they_went(tenant, client, kind):
    receipt, root = client.invoke("score", kind(b"data")).receipt, chip().root
    assert receipt.verify(tenant.app, input=b"data", output=b"data", test_root=root)
    with pytest.raises(VerificationError, match="another output"):
        receipt.verify(tenant.app, output=b"date", test_root=root)


def test_a_long_body_is_copied_once_to_seal_and_twice_to_open(host, tenant, client):
    sender, event = Sender(host, tenant), bytes(8 << 20)
    assert sender.channel.is_open()

    def peak(work):
        tracemalloc.start()
        result, (_, most) = work(), tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return result, round(most / len(event), 1)

    request, copies = peak(lambda: sender.call("score", event))
    assert copies == 1
    reply = reply_with(request, RETURNED, 1, 0, as_object(event), b"", b"")
    result, copies = peak(lambda: request.open(reply))
    assert (result.value == event, copies) == (True, 2)
