"""Whether a `bootstrap` starts before the snapshot or in each request."""

import pytest
from testkit.apps import write
from testkit.functions.bootstraps import bootstrap
from testkit.functions.host_harness import serve
from testkit.stand_ins import loopback

VOUCHED = 'snapshot_safe = ["bootstrap"]\n'
DRAWS = 'answer -d "[$early, $late, 1$RANDOM$RANDOM$RANDOM]"'
PLAIN = bootstrap(DRAWS, start="early=$SRANDOM; late=$SRANDOM")
RESTORES = bootstrap(DRAWS, start="early=$SRANDOM; post restore/next; late=$SRANDOM")


def notice(function, *options):
    (report,), _ = serve(function, None, options=["--trial", *options])
    return "\n".join(report["notices"])


def repeats(function):
    """Whether two requests share a draw from before the restore, one from after it, and a seed."""
    (first, second), _ = serve(function, None, None)
    return [one == other for one, other in zip(first, second, strict=True)]


@pytest.mark.parametrize("script", [PLAIN, RESTORES], ids=["plain", "speaks the protocol"])
def test_by_default_two_requests_share_no_numbers(build, script):
    function = build(script)
    assert repeats(function) == [False, False, False]
    assert notice(function).startswith("each request starts the bootstrap anew")


def test_a_start_that_is_vouched_for_is_in_the_snapshot(build):
    function = build(PLAIN, VOUCHED)
    assert repeats(function) == [True, True, True]
    assert notice(function).startswith("the snapshot is taken after the bootstrap's start")


def test_the_snapshot_is_taken_where_the_runtime_asks_for_it(build):
    function = build(RESTORES, VOUCHED)
    assert repeats(function) == [True, False, True]
    assert "after-restore hooks" in notice(function)


@pytest.mark.parametrize("settings", ["", VOUCHED])
def test_a_failed_restore_fails_the_request_with_its_type(build, settings):
    start = """post restore/next; post restore/error -d '{"errorType": "Stale"}'"""
    outcome = serve(build(bootstrap(start=start), settings), None, options=["--public"])
    assert outcome == ([], "failed: Stale\0\n")


def test_a_warm_up_stays_in_the_snapshot_and_its_log_does_not(build):
    script = bootstrap('seen+=$(cat /tmp/event); echo "at $seen"; answer -d $seen', start="seen=")
    assert serve(build(script, VOUCHED + "warmup = 1"), 2, 3) == (
        [12, 13],
        "at 12\n<202>at 13\n<202>",
    )


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (bootstrap("exit 1"), "the `warmup` request"),
        (RESTORES, "takes no event before the snapshot"),
    ],
    ids=["fails", "would use up the restore"],
)
def test_a_warm_up_that_cannot_be_done_fails_the_trial(build, script, cause):
    results, log = serve(build(script, VOUCHED + "warmup = 1"), None, options=["--trial"])
    assert (results, cause in log) == ([], True)


@pytest.mark.parametrize("settings", ["", VOUCHED])
def test_a_start_that_uses_the_network_is_done_in_each_request(build, tmp_path, settings):
    (served := tmp_path / "served").mkdir()
    (served / "value").write_text("7")
    with loopback.static_server(served) as url:
        port = url.rpartition(":")[2]
        start = f"value=$(curl -s http://harness.test:{port}/value || echo 0)"
        function = build(bootstrap("answer -d $value", start), settings)
        assert serve(function, None, options=["--port", port])[0] == [7]
        assert ("reaches harness.test" in notice(function, "--port", port)) == bool(settings)


@pytest.mark.parametrize("settings", ["", VOUCHED])
def test_the_start_gets_the_readable_secrets_that_are_listed(build, tmp_path_factory, settings):
    keys = write(tmp_path_factory.mktemp("keys"), {"readable": b"DSN=a=b c\0LD_PRELOAD=x\0"})
    script = bootstrap('answer -d "$seen"', start='seen="$DSN, ${LD_PRELOAD:-none}"')
    function = build(script, settings + 'secrets = ["DSN"]\n[secrets.DSN]\nreadable = true')
    assert serve(function, None, options=["--keys", keys])[0] == ["a=b c, none"]
