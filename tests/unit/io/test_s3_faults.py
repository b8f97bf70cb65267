"""The S3 backend against a server that fails in the ways that real ones do."""

import json
import sys
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from botocore import endpoint
from testkit.stand_ins.faulty_s3 import error, faulty_s3, listing, own_aws_settings
from testkit.stand_ins.storage import direct_store
from wallet._errors import WalletError
from wallet._sealed_store.objects import Objects
from wallet._sealed_store.tables import Tables
from wallet._sealed_store.versions import ConflictError
from wallet._sealed_store.wire import StorageError
from wallet._storage import location
from wallet._storage.s3_client import session

APP, PATH = b"a" * 48, "0123456789abcdef" * 2
LARGE = bytes(9 << 20)
ITEM = ("t", ("user", "ann"), ("n", 1))


@pytest.fixture
def s3(monkeypatch, tmp_path):
    own_aws_settings(monkeypatch, tmp_path, AWS_ACCESS_KEY_ID="user", AWS_SECRET_ACCESS_KEY="key")
    monkeypatch.setattr(endpoint, "time", SimpleNamespace(sleep=lambda _: None, time=time.time))
    with faulty_s3(monkeypatch) as server:
        yield server


@pytest.fixture
def no_keys(s3, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")


@pytest.mark.parametrize(
    "answer", [error("InternalError", 200), (200, "  \n  "), (200, ""), (200, "<html/>")]
)
def test_a_200_that_confirms_nothing_is_no_write(s3, answer):
    backend = location.backend(s3.url, APP)
    s3.faults = {"complete": [answer] * 9, "put": [answer] * 9}
    for data in (LARGE, b"small"):
        with pytest.raises(StorageError, match=r"127\.0\.0\.1"):
            backend.put(PATH, [data])
    assert (s3.objects, s3.uploads) == ({}, {})


@pytest.mark.parametrize(
    ("operation", "answer"),
    [
        *((operation, error("SlowDown", 503)) for operation in ("start", "part", "complete")),
        ("complete", error("InternalError", 200)),
    ],
)
def test_a_passing_failure_does_not_fail_a_write(s3, operation, answer):
    s3.faults[operation] = [answer]
    location.backend(s3.url, APP).put(PATH, [LARGE])
    assert list(s3.objects.values()) == [LARGE] and not s3.faults[operation]


@pytest.mark.parametrize(
    ("host", "region"),
    [
        ("s3.eu-west-1.amazonaws.com", "eu-west-1"),
        ("s3-us-gov-west-1.amazonaws.com", "us-gov-west-1"),
        ("s3-fips.dualstack.us-east-2.amazonaws.com", "us-east-2"),
        ("s3.cn-north-1.amazonaws.com.cn", "cn-north-1"),
        ("store.test", "ap-south-1"),
    ],
)
def test_the_urls_region_wins_over_the_environments(s3, monkeypatch, host, region):
    monkeypatch.setenv("AWS_REGION", "ap-south-1")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://other.test")
    location.backend(f"http://{host}/bucket", APP).put(PATH, [b"data"])
    assert [(each.headers["Host"], each.region) for each in s3.requests] == [(host, region)]


@pytest.mark.parametrize(
    "answer",
    [
        (200, "not XML"),
        (200, ""),
        (200, "<html><body>Welcome</body></html>"),
        (200, listing()[1][:-9]),
        (200, listing(["k"])[1].replace("</Key>", "</Key><Size>big</Size>")),
        listing(more="<IsTruncated>true</IsTruncated>"),
        listing(
            more="<IsTruncated>true</IsTruncated><NextContinuationToken>a</NextContinuationToken>"
        ),
        (403, "Forbidden"),
    ],
)
def test_a_bad_listing_is_a_clear_error_and_not_an_empty_one(s3, answer):
    s3.faults["list"] = [answer] * 9
    with pytest.raises(WalletError, match=r"cannot use the storage at \S+: .*127\.0\.0\.1"):
        location.prepare(s3.url)


def test_a_listing_is_followed_to_its_last_page(s3):
    backend, paths = location.backend(s3.url, APP), [f"{PATH}/{n:032}" for n in range(2)]
    for path in paths:
        backend.put(path, [b"data"])
    first, second = s3.objects
    more = "<IsTruncated>true</IsTruncated><NextContinuationToken>on</NextContinuationToken>"
    s3.faults["list"] = [
        listing([first], more),
        lambda request: listing([second] if request.query["continuation-token"] == "on" else []),
    ]
    assert [path for path, _ in backend.scan(PATH)] == paths


def test_a_download_that_breaks_off_is_an_error(s3):
    s3.faults["get"] = [(200, "the start", {"Content-Length": 99, "Connection": "close"})]
    with pytest.raises(StorageError, match="cannot use"):
        [b"".join(pieces) for _, pieces in location.backend(s3.url, APP).get(PATH)]


def test_credentials_are_renewed_before_they_end(s3, no_keys, tmp_path):
    def lend(user, seconds):
        end = (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()
        lent = {"AccessKeyId": user, "SecretAccessKey": "key", "SessionToken": f"{user}'s"}
        (tmp_path / "lent").write_text(json.dumps({"Version": 1, "Expiration": end, **lent}))

    (tmp_path / "config").write_text(f"[default]\ncredential_process = cat {tmp_path}/lent\n")
    lend("first", 60)
    backend = location.backend(s3.url, APP)
    backend.delete(PATH)
    lend("second", 3600)
    backend.delete(PATH)
    sent = [(each.user, each.headers["X-Amz-Security-Token"]) for each in s3.requests]
    assert sent == [("first", "first's"), ("second", "second's")]


def test_a_file_of_credentials_is_read_again_once_they_have_ended(s3, no_keys, tmp_path):
    profile = "[default]\naws_access_key_id = {}\naws_secret_access_key = key\n"
    (tmp_path / "credentials").write_text(profile.format("first"))
    backend = location.backend(s3.url, APP)
    backend.delete(PATH)
    s3.faults["put"] = [lambda r: error("ExpiredToken", 400) if r.user == "first" else None] * 99
    with pytest.raises(StorageError, match="ExpiredToken"):
        backend.put(PATH, [b"data"])
    (tmp_path / "credentials").write_text(profile.format("second"))
    backend.put(PATH, [b"data"])
    assert list(s3.objects.values()) == [b"data"]


@pytest.mark.parametrize(("setting", "asked"), [(None, False), ("true", False), ("false", True)])
def test_the_metadata_service_is_a_source_of_credentials_only_on_request(s3, setting, asked):
    """Only the list of sources is looked at, and none of them is used."""
    sources = session(setting).get_component("credential_provider").providers
    assert ("iam-role" in [source.METHOD for source in sources]) == asked


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "wallet._storage.s3", None)
    with pytest.raises(WalletError, match=r"wallet-faas\[s3\]"):
        location.backend("http://127.0.0.1/bucket", APP)


def applied_and_then(s3, action):
    """The fault of a write that takes place, and whose answer is lost."""

    def fault(request):
        s3.serve(request)
        action()
        return error("InternalError", 500)

    return fault


def test_a_write_whose_answer_is_lost_counts_once(s3):
    tables, rival = Tables(direct_store(s3.url)), Tables(direct_store(s3.url))
    assert [each.increment(*ITEM, "count") for each in (tables, rival)] == [1, 2]
    s3.faults["put"] = [applied_and_then(s3, lambda: None)]
    assert tables.increment(*ITEM, "count") == 3
    s3.faults["put"] = [applied_and_then(s3, lambda: rival.increment(*ITEM, "count"))]
    with pytest.raises(StorageError, match="may have taken place"):
        tables.increment(*ITEM, "count")
    assert tables.get(*ITEM)["count"] == 5


def test_a_large_write_whose_answer_is_lost_has_taken_place(s3):
    objects = Objects(direct_store(s3.url))
    s3.faults["complete"] = [applied_and_then(s3, lambda: None)]
    assert objects.write("b", "k", LARGE, if_version="") == objects.version("b", "k")


@pytest.mark.parametrize(("operation", "data"), [("put", b"small"), ("complete", LARGE)], ids=len)
def test_a_rival_between_the_look_and_the_write_is_noticed(s3, operation, data):
    objects, rival = Objects(direct_store(s3.url)), Objects(direct_store(s3.url))
    version = objects.write("b", "k", b"first", if_version="")
    s3.faults[operation] = [lambda _: rival.write("b", "k", b"rival's") and None]
    with pytest.raises(ConflictError):
        objects.write("b", "k", data, if_version=version)
    assert (objects.download_stream("b", "k"), s3.uploads) == (b"rival's", {})


@pytest.mark.parametrize("says_so", [False, True])
def test_a_server_without_conditions_takes_plain_writes_and_no_update(s3, says_so):
    def refuse(request):
        conditional = request.headers["If-Match"] or request.headers["If-None-Match"]
        return error("NotImplemented", 501) if conditional and says_so else None

    s3.keeps_conditions, s3.faults["put"] = False, [refuse] * 99
    tables = Tables(direct_store(s3.url))
    for number in range(2):
        tables.insert(*ITEM, {"count": number})
    with pytest.raises(StorageError, match="does not keep to If-Match"):
        tables.update(*ITEM, {"count": 2})
    assert tables.get(*ITEM)["count"] == 1
