"""A function's variables and readable secrets, and imports that connect, on the host harness."""

import json
import socket
import threading
from contextlib import suppress

import pytest
from testkit.apps import write
from testkit.functions.gramine import on_both, only_on
from testkit.functions.host_harness import serve
from testkit.functions.snapshots import REQUESTS, built, quick, run
from wallet import WalletError
from wallet._artifacts.secrets import with_values
from wallet._build.config import Config
from wallet._provider.builder import build

pytestmark = on_both

SHOW = {
    "python": """
        import os
        AT_IMPORT = dict(os.environ)
        def handler(event):
            return AT_IMPORT
        """,
    "node": """
        const atImport = { ...process.env };
        exports.handler = async () => atImport;
        """,
}
both = pytest.mark.parametrize("language", SHOW)


@both
def test_an_import_sees_lambdas_variables_its_own_and_its_readable_secrets(tmp_path, language):
    settings = """
        memory = "512M"
        env = { STAGE = "pr=öd", PORT = 8080, DEBUG = true, EMPTY = "", AWS_REGION = "eu-west-1" }
        secrets = ["DB"]
        [env]
        STAGE = "overridden"
        TEAM = "all"
        [secrets.DB]
        readable = true
        """
    function = built(tmp_path / "app", SHOW[language], settings)
    write(tmp_path / "keys", {"readable": "DB=a=b\nc\0UNLISTED=x\0"})
    seen = run(function, ["--keys", tmp_path / "keys"])[0][0]
    expected = {
        **{"STAGE": "pr=öd", "PORT": "8080", "DEBUG": "true", "EMPTY": "", "TEAM": "all"},
        **{"DB": "a=b\nc", "UNLISTED": None, "LAMBDA_TASK_ROOT": "/function"},
        **{"AWS_REGION": "eu-west-1", "AWS_DEFAULT_REGION": "eu-west-1"},
        **{"AWS_LAMBDA_FUNCTION_NAME": "f", "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": "512"},
    }
    assert {name: seen.get(name) for name in expected} == expected
    assert seen["AWS_EXECUTION_ENV"].startswith(f"AWS_Lambda_{language}")
    assert (function.readable, function.secrets) == (("DB",), None)


@only_on("wallet")
def test_variables_are_measured_with_the_function_and_stay_out_of_the_zygote(tmp_path):
    one, other = (
        built(tmp_path / value, SHOW["python"], f'env = {{ KEY = "{value}-8c1f" }}')
        for value in ("one", "other")
    )
    assert one.measurement != other.measurement and one.zygote == other.zygote
    assert b"one-8c1f" in one.archive and b"one-8c1f" not in one.zygote.image.read_bytes()


def test_python_starts_under_the_variables_that_it_reads_itself(tmp_path):
    source = """
        import os, time, extra
        def handler(event):
            return [extra.NAME, time.tzname[0], max(os.listdir("/var/task/lib"))]
        """
    settings = 'env = { PYTHONPATH = "/var/task/lib", TZ = "Asia/Tokyo" }'
    function = built(tmp_path, source, settings, {"lib/extra.py": "NAME = 'found'"})
    assert quick(function)[0] == ["found", "JST", "extra.py"]


def test_node_starts_under_the_variables_that_it_reads_itself(tmp_path):
    source = "exports.handler = async () => Error.stackTraceLimit;"
    function = built(tmp_path, source, 'env = { NODE_OPTIONS = "--stack-trace-limit=7" }')
    assert quick(function)[0] == 7


def test_a_preloaded_module_sees_the_functions_own_variables(tmp_path):
    source = """
        import sysconfig
        def handler(event):
            return sysconfig._PROJECT_BASE
        """
    settings = 'preload = ["sysconfig"]\nenv = { _PYTHON_PROJECT_BASE = "/tmp" }'
    assert quick(built(tmp_path, source, settings))[0] == "/tmp"


def test_a_preload_leaves_each_request_its_trace_id(tmp_path):
    source = """
        import os
        def handler(event, context):
            return os.environ["_X_AMZN_TRACE_ID"]
        """
    assert len(set(quick(built(tmp_path, source, 'preload = ["sysconfig"]')))) == REQUESTS


@pytest.fixture
def counter():
    """A server that tells each connection its number."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        connections = []

        def answer():
            with suppress(OSError):
                while True:
                    with server.accept()[0] as connection:
                        connections.append(connection)
                        connection.sendall(b"%d" % len(connections))

        threading.Thread(target=answer, daemon=True).start()
        yield server.getsockname()[1], connections
        server.shutdown(socket.SHUT_RDWR)


CONNECT = {
    # It would wait for ever, if the import went on without its network.
    "python": """
        import socket
        while True:
            try:
                connection = socket.create_connection(("harness.test", PORT))
                break
            except OSError:
                pass
        def handler(event):
            return connection.recv(9).decode()
        """,
    "node": """
        const connection = require('node:net').connect(PORT, 'harness.test');
        const number = new Promise((end) => connection.on('data', end).on('error', end));
        exports.handler = async () => String(await number);
        """,
}


@both
def test_an_import_that_connects_runs_in_each_request(tmp_path, counter, language):
    port, connections = counter
    source = CONNECT[language].replace("PORT", str(port))
    if language == "node":  # only a hook makes the load wait
        source += "require('wallet').hooks.beforeSnapshot(() => number);"
    function, options = built(tmp_path, source, "warmup = 1"), ["--port", str(port)]
    [report], log = serve(function, None, options=[*options, "--trial"])
    [notice] = report["notices"]
    assert notice.startswith("the import connects to harness.test,") and not connections, log
    assert run(function, options) == ([str(n + 1) for n in range(REQUESTS)], [notice])


def test_node_does_not_seal_a_connection_that_is_still_to_be_made(tmp_path, counter):
    port, _ = counter
    function = built(tmp_path, CONNECT["node"].replace("PORT", str(port)))
    assert run(function, ["--port", str(port)])[0] == ["1", "2", "3"]


def test_an_import_stays_in_the_snapshot_if_no_request_could_connect_either(tmp_path):
    source = """
        import socket
        def connect():
            try:
                socket.create_connection((HOST, 9))
            except OSError:
                return "refused"
        HOST = "unlisted.test"
        OUTCOME = connect()
        HOST = "harness.test"
        def handler(event):
            return connect() if event else OUTCOME
        """
    results, notices = run(built(tmp_path, source, "warmup = true"), ["--port", "9"])
    assert results == ["refused"] * REQUESTS
    assert not any("repeats" in notice for notice in notices), notices


def configured(folder, text):
    return Config(write(folder, {"wallet.toml": f"version = 1\n{text}"}) / "wallet.toml")


F = "[functions.f]\n"
READ = f'{F}secrets = ["{{0}}"]\n[secrets.{{0}}]\nreadable = true\n'


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (F + "env = { V = 3.10 }", "line 3.*put the value in quotes"),
        (F + 'env = { V = "a\\u0000" }', "cannot hold a NUL"),
        (F + 'env = { "A B" = "1" }', "not an environment variable's name"),
        (F + 'env = { _HANDLER = "x" }', "Wallet sets that variable itself"),
        (F + f"env = {{ V = {json.dumps('x' * 65536)} }}", "at most 64 KiB"),
        (F + 'environment = { V = "x" }', "did you mean env"),
        ('[env]\nDB = "x"\n' + READ.format("DB"), "line 3.*f has a secret of that name too"),
        (READ.format("DB") + 'operations = ["header"]', "can do anything with a secret"),
        *((READ.format(name), "runtime uses") for name in ("LD_PRELOAD", "PYTHONPATH", "PATH")),
        *(
            (READ.format(name), f"a loader reads {name}")
            for name in ("NODE_PATH", "BASH_ENV", "OPENSSL_CONF", "GCONV_PATH", "JAVA_TOOL_OPTIONS")
        ),
    ],
    ids=lambda value: value[-40:],
)
@only_on("wallet")
def test_a_bad_variable_is_named(tmp_path, text, problem):
    with pytest.raises(WalletError, match=problem):
        configured(tmp_path, text)


@only_on("wallet")
@pytest.mark.parametrize(
    ("saved", "value"),
    [(b"\xef\xbb\xbf5\r\n", "5"), (b"{\r\n\t1\r\n\r\n}\r\n", "{\n\t1\n\n}\n")],
)
def test_a_readable_value_may_be_short_or_have_several_lines(tmp_path, saved, value):
    settings = "version = 1\n" + READ.format("KEY") + 'file = "key"'
    app = build(write(tmp_path, {"wallet.toml": settings, "function.py": "", "key": saved}))
    assert with_values(app).secrets.values == {"KEY": value}


def test_the_name_of_a_readable_secret_is_measured_and_its_hosts_are_reached(tmp_path):
    def function(name):
        text = "version = 1\n" + READ.format(name) + 'hosts = ["db.test:5432"]'
        return build(write(tmp_path / name, {"wallet.toml": text, "function.py": ""}))

    one, other = function("ONE"), function("TWO")
    assert one.functions["f"].measurement != other.functions["f"].measurement
    assert one.functions["f"].network == ("db.test:5432",) and one.io is None
