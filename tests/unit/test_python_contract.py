"""A Python handler gets what it would on Lambda: in a trustlet, and under `wallet.testing`."""

import json
import logging
import os
from textwrap import dedent

import pytest
from testkit.apps import write
from testkit.functions import host_harness
from testkit.functions import lambda_contract as contract
from wallet._provider import builder
from wallet.testing import UnprotectedWallet

pytestmark = pytest.mark.filterwarnings("ignore:old")


def serve(folder, source, *events, file="function.py", settings="", files=None):
    config = f"version = 1\n[functions.f]\n{settings}"
    write(folder, {file: source, "wallet.toml": config, **(files or {})})
    return host_harness.serve(builder.build(folder).functions["f"], *events)


@pytest.fixture
def call(unprotected_wallet, tmp_path):
    def call(source, event=None):
        module = unprotected_wallet.load(write(tmp_path, {"function.py": source}) / "function.py")
        return unprotected_wallet.call(module.handler, event)

    return call


def test_results_are_marshalled_as_by_lambda(tmp_path, call):
    results, log = serve(tmp_path, contract.MARSHALLING, *contract.RESULTS, *contract.REFUSED)
    # Unlike ==, this tells 12 from 12.0.
    assert repr(results) == repr([*contract.RESULTS.values()])
    assert repr([call(contract.MARSHALLING, each) for each in contract.RESULTS]) == repr(results)
    assert [message for message in contract.REFUSED.values() if message not in log] == []


def test_what_json_lacks_passes_beside_a_decimal(call):
    result = call(contract.MARSHALLING, "{1: [b'\\xff', memoryview(b'a')], None: Decimal(2)}")
    assert result == {1: [b"\xff", b"a"], None: 2}
    assert call(contract.MARSHALLING, "Decimal('12345678901234567891.00')") == 12345678901234567891
    with pytest.raises(Exception, match=r"result\[0\] is a Decimal that is too large"):
        call(contract.MARSHALLING, "[Decimal('1E+999999')]")


def test_the_context_has_all_of_lambdas_members(tmp_path, call):
    [result], _ = serve(tmp_path, contract.CONTEXT, None)
    assert result == call(contract.CONTEXT)
    assert (set(result[0]), result[1:]) == (
        {*contract.CONTEXT_NAMES, "caller"},
        contract.CONTEXT_REST,
    )


def test_the_context_and_the_variables_agree(tmp_path, call, monkeypatch):
    source = """
        import os
        DATA = open(os.environ["LAMBDA_TASK_ROOT"] + "/data").read()
        def handler(event, context):
            fields = ["function_name", "function_version", "log_group_name", "log_stream_name"]
            same = [getattr(context, f) == os.environ[f"AWS_LAMBDA_{f.upper()}"] for f in fields]
            return [DATA, same, context.invoked_function_arn.rpartition(":")[0]]
    """
    expected = ["here", [True] * 4, "arn:aws:lambda:eu-west-1:000000000000:function"]
    settings = "env.AWS_REGION = 'eu-west-1'"
    assert serve(tmp_path, source, None, settings=settings, files={"data": "here"})[0] == [expected]
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    assert call(source) == expected


def test_the_log_follows_lambdas_variables(tmp_path):
    settings = "".join(
        f"env.{name} = '{value}'\n" for name, value in contract.JSON_VARIABLES.items()
    )
    [(_, request)], log = serve(tmp_path, contract.LOGGING, None, settings=settings)
    assert [*map(json.loads, contract.records(log, request))] == contract.JSON_LINES


def test_the_remaining_time_counts_an_import_that_the_request_repeats(tmp_path):
    source = """
        import os, time
        KEY = os.urandom(16)
        time.sleep(0.5)
        def handler(event, context):
            return [context.get_remaining_time_in_millis(), os.environ["_X_AMZN_TRACE_ID"][:7]]
    """
    [(remaining, trace)], _ = serve(tmp_path, source, None, settings="timeout = 100")
    assert (0 < remaining <= 99_500, trace) == (True, "Root=1-")


def test_logging_is_set_up_as_on_lambda(tmp_path):
    [(handlers, request)], log = serve(tmp_path, contract.LOGGING, None)
    assert (handlers, contract.records(log, request)) == (1, contract.TEXT_LINES)
    assert "\nraw\n" in log
    assert "UserWarning: old" in log


def test_a_test_gets_the_same_lines(call, capsys, monkeypatch):
    _, request = call(contract.LOGGING)
    assert contract.records(capsys.readouterr().out, request) == contract.TEXT_LINES
    for name, value in contract.JSON_VARIABLES.items():
        monkeypatch.setenv(name, value)
    _, request = call(contract.LOGGING)
    lines = contract.records(capsys.readouterr().out, request)
    assert [*map(json.loads, lines)] == contract.JSON_LINES


def test_wallet_testing_leaves_the_process_as_it_was(tmp_path):
    def state():
        root = logging.root
        return [*root.handlers], root.level, logging.basicConfig, dict(os.environ)

    before, file = state(), write(tmp_path, {"function.py": contract.LOGGING}) / "function.py"
    with UnprotectedWallet() as local:
        local.call(local.load(file).handler, None)
    assert state() == before


def test_logging_is_imported_only_on_demand_and_keeps_the_level_asked_for(tmp_path):
    source = """
        import sys
        def handler(event):
            was_imported = "logging" in sys.modules
            logging = __import__("logging")  # a plain `import` would be done for the snapshot
            logging.basicConfig(level="INFO", filename="read-only.log")
            logging.info("late")
            return was_imported
    """
    settings = 'handler = "src/app.handler"'
    results, log = serve(tmp_path, source, None, file="src/app.py", settings=settings)
    assert results == [False]
    assert log.startswith("[INFO]\t")
    assert log.endswith("\tlate\n")


def test_a_function_may_have_its_own_module_named_logging(tmp_path):
    source = "import logging\nasync def handler(event): return logging.MINE"
    assert serve(tmp_path, source, None, files={"logging.py": "MINE = 1"})[0] == [1]


def test_no_way_out_of_a_handler_gives_a_silent_null(tmp_path):
    source = "import os, sys\ndef handler(event): eval(event)"
    for way in ("sys.exit()", "os._exit(0)", "os.execv(sys.executable, ['python', '-c', ''])"):
        results, log = serve(tmp_path, source, way)
        assert (results, bool(log.strip())) == ([], True), way


DECORATORS = """
import functools

def bare(inner):
    def outer(*args, **kwargs): return inner(*args, **kwargs)
    return outer

def reporting(report):
    def decorate(inner):
        def outer(*args):
            report(args)
            return inner(*args)
        return outer
    return decorate

def wrapping(inner):
    return functools.wraps(inner)(bare(inner))

def unpacking(inner):
    def outer(*args):
        event, context = args
        return inner(context)
    return outer

class Counted:
    def __init__(self, inner): self.inner = inner
    def __call__(self, *args): return self.inner(*args)
"""


@pytest.mark.parametrize(
    "decorators", ["bare", "bare wrapping bare", "reporting(repr) bare", "Counted bare"]
)
@pytest.mark.parametrize("parameters", ["event", "event, context"])
def test_a_decorator_passes_on_what_the_handler_takes(call, decorators, parameters):
    lines = "".join(f"@{each}\n" for each in decorators.split())
    source = f"{DECORATORS}{lines}def handler({parameters}): return len(locals())"
    assert call(source) == len(parameters.split())


@pytest.mark.parametrize(
    "source",
    [
        "def handler(*args): return args[1].function_version",
        "def handler(event, *rest, **options): return rest[0].function_version",
        "def handler(event=None, c=None): return c.function_version",
        "def handler(event={}, ctx={}): return ctx.function_version",
        "def handler(event, context, retries=3): return context.function_version",
        "handler = functools.partial(lambda a, e, c=None: c.function_version, 0)",
        "@unpacking\ndef handler(context): return context.function_version",
        """
        class App:
            async def __call__(self, event, lambda_context=None):
                return lambda_context.function_version
        handler = App()
        """,
    ],
)
def test_a_handler_that_can_take_the_context_gets_it(call, source):
    assert call(DECORATORS + dedent(source)) == "$LATEST"
