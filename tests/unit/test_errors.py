"""What a handler learns of its caller, and a caller of a failure, on the host harness."""

import re

import pytest
import wallet
from testkit.apps import write
from testkit.functions.gramine import on_both, only_on
from testkit.functions.host_harness import serve
from wallet._provider.builder import build

pytestmark = on_both

PYTHON = """
import os, wallet
print("private import")

class OutOfStock(wallet.CallerError): pass
class Unprintable(wallet.CallerError):
    def __str__(self): raise ValueError("private")

def handler(event, context):
    print("private print")
    match event:
        case "context": return [context.caller, context.aws_request_id]
        case "uncaught": raise TypeError("private")
        case "subclass": raise OutOfStock("no pears") from KeyError("private")
        case "result": return {"private": {1}}
        case "exit": os._exit(3)
        case "odd": raise Unprintable()
    raise wallet.CallerError(event)
"""
NODE = """
const wallet = require('wallet');
console.log('private import');
class OutOfStock extends wallet.CallerError {}

exports.handler = (event, context, callback) => {
  console.log('private print');
  switch (event) {
    case 'context': return callback(null, [context.caller, context.awsRequestId]);
    case 'uncaught': throw Object.assign(new TypeError('private'), { name: 'private' });
    case 'subclass': return callback(new OutOfStock('no pears', { cause: 'private' }));
    case 'result': return callback(null, Object.assign(context, { private: context }));
    case 'exit': process.exit(3);
    case 'odd': throw 'private';
  }
  throw new wallet.CallerError(event);
};
"""
APP = {
    "python.py": PYTHON,
    "node.js": NODE,
    "broken.py": "import wallet\nraise wallet.CallerError('private')",
    "broken.js": "throw new (require('wallet').CallerError)('private');",
    "wallet.toml": """
        version = 1
        [functions]
        python = { path = "python.py" }
        node = { path = "node.js" }
        python-import = { path = "broken.py" }
        node-import = { path = "broken.js" }
        python-warmup = { path = "python.py", warmup = "private" }
        node-warmup = { path = "node.js", warmup = "private" }
    """,
}
both = pytest.mark.parametrize("runtime", ["python", "node"])


@pytest.fixture(scope="module")
def functions(tmp_path_factory, libos):
    return build(write(tmp_path_factory.mktemp("app"), APP)).functions


def told(function, *events, options=()):
    """What the caller learns of each request, all of which fail."""
    results, shown = serve(function, *events, options=["--public", *options])
    assert results == []
    return re.findall(r"failed: (.*?)\n(?=failed: |\Z)", shown, re.DOTALL)


@both
def test_the_context_names_the_caller_and_the_request(functions, runtime):
    name = "é" * 32
    for options in ([], ["--keep-state"]):
        results, _ = serve(
            functions[runtime], "context", "context", options=["--caller", name, *options]
        )
        callers, ids = zip(*results, strict=True)
        assert callers == (name, name)
        assert len(set(ids)) == 2 and all(re.fullmatch("[0-9a-f]{32}", id) for id in ids)
    assert serve(functions[runtime], "context")[0][0][0] is None


@both
def test_a_caller_gets_a_type_and_only_a_message_that_is_meant_for_it(functions, runtime):
    events = "uncaught", "subclass", "result", "exit", "two\nlines\0", "odd"
    assert told(functions[runtime], *events) == [
        "TypeError\0",
        "OutOfStock\nno pears\0",
        "BootstrapError\0",
        "",
        "CallerError\ntwo\nlines\ufffd\0",
        "Unprintable\0" if runtime == "python" else "Error\0",
    ]


@both
def test_the_private_part_has_the_whole_cause(functions, runtime):
    _, log = serve(functions[runtime], "subclass")
    assert "OutOfStock: no pears" in log and f"/function/{runtime}." in log
    assert "\0" not in log


@both
def test_a_long_message_is_cut_between_characters(functions, runtime):
    [public] = told(functions[runtime], "é" * 40_000)
    assert public == "CallerError\n" + "é" * ((65_535 - 12) // 2) + "\0"


@both
@pytest.mark.parametrize("part", ["import", "warmup"])
def test_a_failed_import_is_one_word_to_a_caller_and_a_traceback_to_a_trial(
    functions, runtime, part
):
    function = functions[f"{runtime}-{part}"]
    assert told(function, 0) == ["ImportError\0"]
    results, log = serve(function, 0, options=["--trial"])
    assert results == [] and "CallerError: private" in log


@both
def test_a_trial_calls_no_handler(functions, runtime):
    for options in (["--trial"], ["--trial", "--keep-state"]):
        results, log = serve(functions[runtime], "exit", bytes(9000), options=options)
        assert results == [{"notices": []}] * 2
        assert "private print" not in log


@only_on("wallet")
def test_a_unit_test_can_name_a_caller_and_catch_its_error(unprotected_wallet):
    def stage(event, context):
        return [*event, (context.caller, context.aws_request_id)]

    def refuse(event):
        raise wallet.CallerError("no")

    first, second = unprotected_wallet.chain([stage, stage], [], caller="ann")
    assert first == second and first[0] == "ann"
    assert unprotected_wallet.call(stage, [], caller="bo")[0][0] == "bo"
    assert unprotected_wallet.call(stage, [])[0][0] is None
    with pytest.raises(wallet.CallerError, match="no"):
        unprotected_wallet.call(refuse, 0)
