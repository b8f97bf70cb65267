"""Functions in Node.js."""

import json
from pathlib import Path

import pytest
from testkit.apps import wallet, write
from wallet import App, FunctionError

EXAMPLE = Path(__file__).parents[2] / "examples/hello.js"
FUNCTIONS = {
    "cases.js": """
        const cases = {
          echo: (event) => event,
          json: () => ({ when: new Date(0), gone: undefined, list: [undefined, -0] }),
          later: () => new Promise((resolve) => setTimeout(resolve, 10, 'later')),
          throws: () => { console.log('about to'); throw new RangeError('too far'); },
          stray: () => new Promise(() => setImmediate(() => { throw new Error('stray'); })),
          never: () => new Promise(() => {}),
          loop: () => { const a = []; a.push(a, a); return a; },
        };
        exports.handler = (event) => cases[event.case](event.value);
    """,
    "module.js": """
        import { basename } from 'node:path';
        const suffix = await Promise.resolve('!');
        export function handler(event, context, callback) {
          setImmediate(callback, null, basename(event) + context.functionName + suffix);
        }
    """,
    "random.js": """
        const crypto = require('node:crypto');
        const onAnotherThread = require('node:util').promisify(crypto.randomBytes);
        const draw = async () => [
          await onAnotherThread(8), crypto.randomBytes(8), Math.random(), crypto.randomInt(2 ** 47),
          crypto.randomUUID(), crypto.webcrypto.randomUUID(),
          crypto.createECDH('prime256v1').generateKeys(),
        ];
        const atImport = Promise.all([draw(), draw(), draw(), draw()]);
        module.exports = { atImport, draw };
    """,
    "draws.mjs": """
        import random from './random.js';
        const [first] = await random.atImport;
        export const handler = async () => [first, await random.draw()];
    """,
    "broken.js": "exports.handler = (event => {",
    "missing.js": "exports.main = () => 1;",
    "wallet.toml": """
        version = 1
        logs = "caller"
        [functions]
        cases.path = "cases.js"
        module.path = "module.js"
        draws.handler = "draws.handler"
        draws2.handler = "draws.handler"
        broken.path = "broken.js"
        missing.path = "missing.js"
    """,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("app"), FUNCTIONS)


def test_values_pass_unchanged_and_are_encoded_as_python_would(node, folder, client):
    value = {"z": b"\0\xff", "a": [0.5, 2**40, -(2**70), None, True, "é", float("inf")]}
    result = client.invoke("cases", {"case": "echo", "value": value})
    assert result.value == value
    result.receipt.verify(App.load(folder / "wallet.app"), output=value, test_root=node.test_root)


def test_handlers_of_each_kind_answer(client):
    expected = {"when": "1970-01-01T00:00:00.000Z", "list": [None, 0]}
    assert client.invoke("cases", {"case": "json"}).value == expected
    assert client.invoke("cases", {"case": "later"}).value == "later"
    assert client.invoke("module", "/a/b").value == "bmodule!"


@pytest.mark.parametrize(
    ("name", "case", "message"),
    [
        ("cases", "throws", "RangeError: too far\n    at Object.throws (/function/cases.js:6"),
        ("cases", "stray", "Error: stray"),
        ("cases", "never", "the handler waits for something that can never happen"),
        ("cases", "loop", "not serialisable: it holds itself"),
        ("broken", "", "SyntaxError: Unexpected end of input"),
        ("missing", "", "missing.js exports no function handler(event) (it exports main)"),
    ],
)
def test_a_failure_gets_a_short_message_with_its_cause(client, name, case, message):
    with pytest.raises(FunctionError) as failure:
        client.invoke(name, {"case": case})
    assert message in str(failure.value)
    assert "bootstrap" not in str(failure.value)
    assert failure.value.logs.split("\t")[2:] == (["INFO", "about to\n"] * (case == "throws"))


def test_no_two_requests_or_imports_share_random_numbers(client):
    runs = [[client.invoke(name, 0).value for _ in range(2)] for name in ("draws", "draws2")]
    draws = [draw for first, second in runs for draw in (*first, second[1])]
    assert [len(set(column)) for column in zip(*draws, strict=True)] == [6] * 7


def test_the_example_runs(node):
    done = wallet("run", EXAMPLE, "--input", '{"name": "Ada"}', "--name", node.name)
    assert json.loads(done.stdout) == {"greeting": "Hello, Ada!"}
    assert "greeting { name: 'Ada' }" in done.stderr


def test_dependencies_are_pinned_and_come_from_the_zygote(node, tmp_path):
    source = "exports.handler = (event) => require('mustache').render('<{{a}}>', event);"
    files = {"index.js": source, "package.json": '{"dependencies": {"mustache": "^3.2.1"}}'}
    write(tmp_path, files | {"node_modules/mustache/index.js": "throw new Error('stale')"})
    assert "left out  node_modules (the zygote has its own)" in wallet("build", tmp_path).stdout
    done = wallet("run", tmp_path, "--input", '{"a": "&"}', "--name", node.name)
    assert json.loads(done.stdout) == "<&amp;>"

    lock = (tmp_path / "wallet.lock").read_text()
    assert "://" not in lock
    ((package,),) = (pins["npm"] for pins in json.loads(lock)["zygotes"].values())
    assert package["release"] == "mustache@3.2.1"
    write(tmp_path, {"wallet.lock": lock.replace(package["integrity"], f"sha512-{'A' * 86}==")})
    assert "does not have the pinned hash" in wallet("build", tmp_path, status=1).stderr
