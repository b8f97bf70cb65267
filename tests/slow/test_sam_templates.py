"""SAM's own templates run after `wallet init`, with no edit."""

import json
import shutil

import pytest
from testkit.apps import wallet
from testkit.shared_data import shared_data

HELLO = '{"message": "hello world"}'


def run(node, template, folder, event="event.json"):
    shutil.copytree(shared_data("sam") / template, folder, dirs_exist_ok=True)
    wallet("init", folder)
    done = wallet("run", folder, "--input-file", folder / "events" / event, "--name", node.name)
    return json.loads(done.stdout), done.stderr


@pytest.mark.parametrize(
    ("template", "body"),
    [
        ("python3.13-hello", HELLO),
        ("nodejs22.x-hello", HELLO.replace(": ", ":")),
        ("al2023-go-hello", "Hello, 127.0.0.1!\n"),
    ],
)
def test_hello(node, tmp_path, template, body):
    result, _ = run(node, template, tmp_path)
    assert (result["statusCode"], result["body"]) == (200, body)


def test_hello_with_the_logger_tracer_and_metrics_of_powertools(node, tmp_path):
    result, said = run(node, "python3.13-hello-pt", tmp_path, "hello.json")
    assert (result["statusCode"], json.loads(result["body"])) == (200, json.loads(HELLO))
    lines = [json.loads(line[2:]) for line in said.splitlines() if line.startswith("| {")]
    [record] = [line for line in lines if line.get("message") == "Hello world API - HTTP 200"]
    assert record["function_arn"].endswith(":function:HelloWorldFunction")
    assert (record["service"], len(record["function_request_id"])) == ("PowertoolsHelloWorld", 32)
    assert any("HelloWorldInvocations" in line for line in lines)
    assert said.count("Hello world API") == 1
