"""Lambda's Runtime API as a `bootstrap` sees it, on the host harness."""

import json
import math
import random
import re
import time
from base64 import b64encode

import cbor2
import pytest
from testkit.functions.bootstraps import bootstrap
from testkit.functions.host_harness import Inputs, serve
from wallet._formats import values

PUBLIC, KEEP = ["--public"], ["--keep-state"]
# The event is a command.
OBEYS = bootstrap(". /tmp/event")
# It writes the event, with the request's id for ID, straight to the server, and prints the reply.
RAW = bootstrap("""
    exec 3<>/dev/tcp/127.0.0.1/9001
    sed "s/ID/$id/" /tmp/event >&3
    head -1 <&3
""")
POST = b"POST /2018-06-01/runtime/invocation/ID/response HTTP/1.1\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n2\r\n[1\r\n3;x=y\r\n,2]\r\n0\r\n"


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def any_value(rng, depth=0):
    makers = [
        lambda: rng.choice([None, True, False, "", 0.0, 1.0, 5e-324, 1.7976931348623157e308]),
        lambda: rng.choice([1, -1]) * (2 ** rng.randrange(140) + rng.randrange(-2, 2)),
        lambda: math.ldexp(rng.uniform(-1, 1), rng.randrange(-1000, 1000)),
        lambda: "".join(rng.choices('a"\\\0\n\x7fé\u2028😀', k=5)),
        lambda: [any_value(rng, depth + 1) for _ in range(rng.randrange(4))],
        lambda: {str(rng.random()): any_value(rng, depth + 1) for _ in range(rng.randrange(4))},
    ]
    return rng.choice(makers[: 6 if depth < 5 else 4])()


def test_values_come_back_exactly(build):
    rng = random.Random(1)
    # The long one makes curl ask for "100 Continue".
    events = [[any_value(rng) for _ in range(2000)], -0.0, 10**4299, nested(200), "x" * (3 << 20)]
    results, log = serve(build(bootstrap()), *events)
    assert [cbor2.dumps(it) for it in results] == [values.encode(it, "")[1] for it in events]
    assert log == "<202>" * len(events)


def test_what_json_lacks_is_converted_or_refused(build):
    events = [{1: b"\xff\0", None: 2}, Inputs([{"a": 1}, b"ab"]), cbor2.CBORTag(64, b"\xff")]
    refused = [[math.nan], {1: 0, "1": 0}, nested(201), 10**4300]
    results, log = serve(build(bootstrap()), *events, *refused)
    assert results == [{"1": "/wA=", "null": 2}, [{"a": 1}, "YWI="], b"\xff"]
    assert re.findall("failed: the event has no form in JSON: (.*)", log) == [
        "it holds the number NaN",
        "two keys of one dict would be the same text",
        "it is nested over 200 deep",
        "it has an integer of over 4300 digits",
    ]


def test_a_response_is_a_value_a_text_or_bytes(build):
    binary = "-H 'Content-Type: application/octet-stream'"
    cases = {
        """-d '{"a": 1, "b": 1e2, "a": [Infinity]}'""": {"a": [math.inf], "b": 100.0},
        "-d 'Hello, é'": "Hello, é",
        "-d 1e999abc": "1e999abc",
        "-X POST": "",
        f"-d abc {binary}": b"abc",
        f"-d [1] {binary}": [1],
        "-d '{a}' -H 'Content-Type: application/json'": "{a}",
        "-d 7 --http1.0": 7,
    }
    refused = ["-d [1e999]", f"-d {'[' * 201}{']' * 201}", f"-d {'1' * 4301}"]
    refused += ["-d 1 -H 'Lambda-Runtime-Function-Response-Mode: streaming'"]
    refused += [r"""-d '["\ud83d"]'"""]
    results, log = serve(build(OBEYS), *(f"answer {it}".encode() for it in (*cases, *refused)))
    assert results == list(cases.values())
    assert log.count("the response is not JSON") == 1
    assert re.findall("failed: (?:cannot send the result: )?([^:\n]*)", log) == [
        "1e999 is too large for a float",
        "it is nested over 200 deep",
        "it has an integer of over 4300 digits",
        "Wallet has no streamed replies",
        "a text in it has half a surrogate pair",
    ]


def test_the_headers_and_the_variables_are_lambdas(build):
    script = bootstrap("{ cat /tmp/headers; env; pwd; } | answer --data-binary @-")
    function = build(script, 'handler = "any::name"\ntimeout = 100\nenv.MODE = "a=b"')
    (text, binary), _ = serve(function, {}, b"", options=["--caller", "ada"])
    fields = dict(re.findall(r"(?m)^([\w-]+)(?:: |=)(.*?)\r?$", text))
    assert re.fullmatch("[0-9a-f]{32}", fields["Lambda-Runtime-Aws-Request-Id"])
    assert 0 < int(fields["Lambda-Runtime-Deadline-Ms"]) / 1000 - time.time() <= 100
    assert fields["Lambda-Runtime-Invoked-Function-Arn"].endswith(":function:f")
    assert re.match("Root=1-[0-9a-f]{8}-[0-9a-f]{24};", fields["Lambda-Runtime-Trace-Id"])
    assert json.loads(fields["Lambda-Runtime-Cognito-Identity"])["cognitoIdentityId"] == "ada"
    names = ("Content-Type", "_HANDLER", "MODE", "AWS_LAMBDA_FUNCTION_NAME")
    assert [fields[name] for name in names] == ["application/json", "any::name", "a=b", "f"]
    assert text.endswith("\n/function\n")
    assert "Content-Type: application/octet-stream" in binary


def test_the_caller_gets_an_errors_type_and_the_log_its_message(build):
    report = json.dumps({"errorType": "KeyError", "errorMessage": "why", "stackTrace": ["at 3"]})
    events = [f"post invocation/$id/error -d '{report}'".encode(), b"exit 3", b"kill -9 $$"]
    function = build(OBEYS)
    told = "failed: KeyError\0\n" + "failed: Runtime.ExitError\0\n" * 2
    assert serve(function, *events, options=PUBLIC) == ([], told)
    log = serve(function, *events)[1]
    assert "<202>failed: KeyError: why\nat 3\n" in log
    assert "the bootstrap ended before it answered (exit status: 3)" in log


def test_chunks_and_their_trailers(build):
    report = b64encode(json.dumps({"errorType": "Cut", "errorMessage": "x" * 20_000}).encode())
    kind, body = b"Lambda-Runtime-Function-Error-Type:", b"Lambda-Runtime-Function-Error-Body:"
    trailers = [b"", kind + b"\r\n", kind + b" Lost\r\n", body + report + b"\r\n"]
    outcome = serve(build(RAW), *(CHUNKED + it + b"\r\n" for it in trailers), options=PUBLIC)
    assert outcome == ([[1, 2], [1, 2]], "failed: Lost\0\nfailed: Cut\0\n")


def test_a_call_that_cannot_be_read_fails_the_request_at_once(build):
    calls = {
        b"\x16\x03\x01": "it is not HTTP/1",
        POST + b"Content-Length: 268435457\r\n\r\n": "its body is over 256 MiB",
        POST + b"Transfer-Encoding: chunked\r\n\r\nxyz\r\n": "a chunk of its body is malformed",
        POST + b"Cause: " + b"x" * (2 << 20): "its head is over 2048 KiB",
        CHUNKED + b"Trailer: x\r\n" * 200_000: "its trailers are too long",
    }
    results, log = serve(build(RAW), *calls)
    assert (results, re.findall("Runtime API failed: (.*)", log)) == ([], list(calls.values()))


def test_half_a_body_is_no_result(build):
    call = (POST + b"Content-Length: 5\r\n\r\n12").decode().replace("ID", "$id")
    results, log = serve(build(OBEYS), f'printf "{call}" >/dev/tcp/127.0.0.1/9001'.encode())
    assert (results, "ended in the middle of its body" in log) == ([], True)


def test_a_connection_serves_many_calls_and_says_continue(build):
    command = b"""curl -sv --expect100-timeout 100 "$api/invocation/next" --next \
        -H 'Expect: 100-continue' -d 5 "$api/invocation/$id/response" 2>&1"""
    results, log = serve(build(OBEYS), command)
    assert results == [5]
    assert re.findall(r"(?m)^< HTTP/1.1 (\d+)|^\* Re-using", log) == ["200", "", "100", "202"]


def test_calls_out_of_turn_get_lambdas_statuses_and_lose_no_answer(build):
    script = """
        post invocation/other/response -d 1; post init/error -d 1; post restore/next; post nothing
        answer -d 2; answer -d 3; echo after
    """
    results, log = serve(build(bootstrap(script, start="post invocation/1/error -d 1")), None)
    assert (results, re.findall(r"<(\d+)>", log)) == (
        [2],
        ["403", "400", "403", "403", "404", "202", "403"],
    )
    assert log.endswith("after\n")


def test_a_bootstrap_that_never_asks_again_keeps_its_answer(build):
    results, log = serve(build(bootstrap("answer -d 1; sleep 1000"), "timeout = 6"), None)
    assert (results, "still busy after its answer" in log) == ([1], True)


@pytest.mark.parametrize("settings", ["", 'snapshot_safe = ["bootstrap"]'])
@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (bootstrap(start="""post init/error -d '{"errorMessage": "no key"}'"""), "no key"),
        ("#!/bin/sh\nexit 0\n", "ended before it asked for an event (exit status: 0)"),
        ("#!/usr/bin/ruby\n", "list that program's package under `debian`"),
    ],
    ids=["reports", "exits", "has no interpreter"],
)
def test_a_failed_start_fails_trials_and_requests(build, script, cause, settings):
    function = build(script, settings)
    assert serve(function, None, options=PUBLIC) == ([], "failed: ImportError\0\n")
    results, log = serve(function, None, options=["--trial"])
    assert (results, cause in log) == ([], True)


def test_a_bootstrap_that_never_asks_is_told_how_to(build):
    results, log = serve(build("#!/bin/sh\nsleep 1000\n", "timeout = 0.5"), None)
    assert (results, "has not asked for an event within" in log) == ([], True)


def test_kept_state_lasts_until_a_crash_whose_children_end_with_it(build):
    count = b"answer -d $((++calls))"
    # This child would take the next event.
    crash = b"(sleep 0.3; next; answer -d 99) & exit 1"
    events = [count, count, crash, count, b"sleep 1; " + count, count + b"; exit", count]
    function = build(bootstrap(". /tmp/event", start="calls=0"), "keep_state = true")
    assert serve(function, *events, options=KEEP)[0] == [1, 2, 1, 2, 3, 1]
