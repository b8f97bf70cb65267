"""`wallet leaks` as a user runs it."""

import json
import os
import re
import textwrap

import pytest
from click.testing import CliRunner
from testkit.apps import write
from wallet._build.firmware import CHECKOUT
from wallet._cli import main

EXAMPLE = ("examples/leaky", "--input-file", "examples/leaky/events.jsonl")


@pytest.fixture
def leaks(monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    return lambda *arguments: CliRunner().invoke(main, ["leaks", *map(str, arguments)])


@pytest.fixture
def handler(tmp_path):
    def write(body):
        (tmp_path / "f.py").write_text(f"import os, signal\ndef handler(event):\n    {body}\n")
        return tmp_path / "f.py"

    return write


def test_the_example_gives_the_report_in_the_docs(leaks):
    result = leaks(*EXAMPLE)
    assert result.exit_code == 1
    assert "2 findings in 4 requests" in result.stdout
    assert result.stdout in (CHECKOUT / "docs/leaks.md").read_text()


def test_a_clean_function(leaks):
    result = leaks("examples/hello.py", "--input", '{"name": "Ada"}')
    assert (result.exit_code, result.stdout) == (0, "no findings in 2 requests\n")


def test_a_function_with_secrets_gets_stand_ins(leaks, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "the real value")
    source = """
        import os
        from wallet import secrets
        users = []

        def handler(event):
            key = os.environ["KEY"]
            assert key.startswith("wallet-secret-") and event["pin"].startswith("wallet-input-")
            if secrets.equal(event["pin"], key):
                users.append(secrets.verify_jwt(key, secrets.sign_jwt(key, {"sub": "a"}))["sub"])
            return len(users)
    """
    settings = 'version = 1\nsecrets.KEY.operations = ["compare"]\nfunctions.f.secrets = ["KEY"]'
    write(tmp_path, {"function.py": source, "wallet.toml": settings})
    result = leaks(tmp_path, "--input", '{"pin": {"$secret": "1234"}}')
    assert ("users.append" in result.stdout, "failed" in result.stderr) == (True, False)


def test_sarif(leaks):
    result = leaks(*EXAMPLE, "--format=sarif")
    log = json.loads(result.stdout)
    leak, state = log["runs"][0]["results"]
    assert (result.exit_code, leak["level"], state["level"]) == (1, "error", "warning")
    assert leak["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "examples/leaky/function.py"},
        "region": {"startLine": 8, "snippet": {"text": "fields.update(event)"}},
    }
    first = leak["codeFlows"][0]["threadFlows"][0]["locations"][0]["location"]
    assert first["message"]["text"] == r"request 1: event\['card'\] comes in"


def test_a_function_of_an_app(leaks, tmp_path, handler):
    handler("return 1")
    table = '[functions.{}]\npath = "f.py"\n'
    (tmp_path / "wallet.toml").write_text("version = 1\n" + table.format("a") + table.format("b"))
    assert "--function must name one of: a, b" in leaks(tmp_path).stderr
    assert leaks(tmp_path / "wallet.toml", "--function=b").exit_code == 0


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return event['x']", r"request 1 failed: .*\n.*/f.py\", line 3(?s:.*)KeyError: 'x'"),
        ("return (", r"the import failed: (?s:.*)SyntaxError"),
        ("os._exit(3)", "request 1 ended the process with status 3"),
        ("import sys; sys.settrace(None)", "request 1 failed: tracing was turned off"),
    ],
)
def test_a_request_that_is_not_followed_to_its_end_is_no_pass(leaks, handler, body, message):
    result = leaks(handler(body))
    assert result.exit_code == 1
    assert re.search(message, result.stderr), result.stderr


def test_the_time_limit_ends_the_handler_and_its_children(leaks, handler, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    body = f"os.write(os.open({str(pipe)!r}, os.O_WRONLY), b'!'); os.fork(); signal.pause()"
    result = leaks(handler(body), "--timeout=3")
    assert result.exit_code == 1
    assert re.search(r"request 1 took over 3 s.*\n.*/f.py\", line 3", result.stderr), result.stderr
    os.set_blocking(reader, True)
    with open(reader, "rb") as file:
        assert file.read() == b"!"  # which ends only when no process has the pipe open


def test_the_handler_gets_a_copy_and_none_of_the_users_variables(leaks, handler, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    file = handler("assert 'AWS_SECRET_ACCESS_KEY' not in os.environ; open(__file__, 'w')")
    source = file.read_text()
    assert leaks(file).exit_code == 0
    assert file.read_text() == source


def test_a_leak_in_a_traceback(leaks, tmp_path):
    source = """
        seen = []
        def handler(event):
            seen.append(event["user"])
            raise ValueError(f"too many: {seen}")
    """
    (tmp_path / "function.py").write_text(textwrap.dedent(source))
    result = leaks(tmp_path, "--input", '{"user": "ada"}')
    assert "function.py:5  raised to the caller" in result.stdout


def test_what_is_refused(leaks):
    assert "Python functions only" in leaks("examples/hello.js").stderr
    assert leaks("examples/hello.py", "--input", "{").exit_code == 2
    assert "over the limit of 100" in leaks("examples/hello.py", *["--input=1"] * 101).stderr
