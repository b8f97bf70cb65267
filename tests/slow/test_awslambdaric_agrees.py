"""AWS's own runtime client gives the values that test_python_contract.py asks of Wallet."""

import json
import os
import subprocess
import sys

import pytest
from testkit.apps import write
from testkit.functions import lambda_contract as contract

# The client's own loop, with one request in place of the Runtime API.
DRIVER = """
import os, sys, time
from types import SimpleNamespace
from awslambdaric import bootstrap
from awslambdaric.lambda_runtime_marshaller import LambdaMarshaller

class Api:
    marshaller = LambdaMarshaller()

    def wait_next_invocation(self):
        absent = "x_amzn_trace_id client_context cognito_identity tenant_id invocation_id".split()
        return SimpleNamespace(
            invoke_id="a-request", event_body=sys.argv[1], content_type="application/json",
            invoked_function_arn="arn", deadline_time_in_ms=0, **dict.fromkeys(absent),
        )

    def post_invocation_result(self, _, result, *rest):
        with open("answer", "w") as file:
            file.write(result)
        os._exit(0)

    post_invocation_error = post_invocation_result

bootstrap.run("function.handler", Api())
"""


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("client")
    install = ["pip", "install", "-q", "--target", folder, "awslambdaric==4.2.3"]
    subprocess.run([sys.executable, "-m", *install], check=True)
    return folder


@pytest.fixture
def serve(client, tmp_path):
    def serve(source, event=None, variables=None):
        done = subprocess.run(
            [sys.executable, "-c", DRIVER, json.dumps(event)],
            cwd=write(tmp_path, {"function.py": source}),
            env=os.environ | {"PYTHONPATH": str(client)} | (variables or {}),
            capture_output=True,
            text=True,
            check=True,
        )
        return json.loads((tmp_path / "answer").read_text()), done.stdout

    return serve


def test_results(serve):
    results = [serve(contract.MARSHALLING, each)[0] for each in contract.RESULTS]
    assert repr(results) == repr([*contract.RESULTS.values()])
    for each in contract.REFUSED:
        assert serve(contract.MARSHALLING, each)[0]["errorType"] == "Runtime.MarshalError"


def test_context(serve):
    names, *rest = serve(contract.CONTEXT)[0]
    assert (set(names), rest) == (contract.CONTEXT_NAMES, contract.CONTEXT_REST)


def test_logging(serve):
    (handlers, request), log = serve(contract.LOGGING)
    assert (handlers, contract.records(log, request)) == (1, contract.TEXT_LINES)
    _, log = serve(contract.LOGGING, variables=contract.JSON_VARIABLES)
    assert [*map(json.loads, contract.records(log, request))] == contract.JSON_LINES
