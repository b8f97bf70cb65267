"""Every way in which a Node.js handler ends a request, and what becomes of its result."""

import re

import pytest
from testkit.functions.host_harness import serve

KEEP = ["--keep-state"]
UNANSWERED = "[wallet: the handler has ended without an answer, so the result is null]"
# The event is the handler's body. The second handler has no parameter for the callback.
BODIES = """
    const later = (action) => setTimeout(action, 20);
    const say = (text) => () => process.stdout.write(`${text}\\n`);
    exports.three = (event, context, callback) => eval(event);
    exports.two = (event, context) => eval(event);
    exports.early = async (event, context) => void later(() => context.succeed(1));
    exports.one = (event) => eval(event);
"""


@pytest.fixture(scope="module")
def handlers(built):
    names = "one", "two", "three", "early"
    return {name: built(BODIES, f'handler = "index.{name}"\ntimeout = 2') for name in names}


def outcomes(function, cases):
    """Checks that each body in `cases` gives its result, and gives the lines of the log."""
    results, log = serve(function, *cases)
    assert results == list(cases.values()), log
    return log.splitlines()


def test_the_first_answer_counts_however_it_is_given(handlers):
    cases = {
        "Promise.resolve(1)": 1,
        "({ then: (resolve) => later(() => resolve(2)) })": 2,
        "later(() => callback(null, 3))": 3,
        "later(() => callback(undefined, 4))": 4,
        "later(() => context.succeed(5))": 5,
        "later(() => context.done(null, 6))": 6,
        "callback(null, 7); callback(null, 0); context.succeed(0)": 7,
        "callback(null, 8); Promise.resolve(0)": 8,
        "context.succeed(9); process.exit(1)": 9,
        "setImmediate(process.exit); Promise.resolve(10)": 10,
        "const list = [11]; context.succeed(list); list.pop()": [11],
        "later(() => callback()); 'not the answer'": None,
    }
    assert outcomes(handlers["three"], cases) == []


def test_a_handler_without_a_callback_answers_by_its_value_or_its_context(handlers):
    cases = {
        "later(say('dropped')); 1": 1,
        "null": None,
        "later(() => context.succeed(2)); undefined": 2,
        "later(() => context.succeed(3))": 3,
        "later(() => context.succeed(4)); ({ on() {} })": 4,
    }
    assert outcomes(handlers["two"], cases) == []


def test_only_the_callback_waits_for_pending_work(handlers):
    forever = "setInterval(() => {}, 9); "
    cases = {
        "later(() => later(say('written'))); callback(null, 1)": 1,
        f"{forever}context.callbackWaitsForEmptyEventLoop = false; callback(null, 2)": 2,
        f"{forever}context.succeed(3)": 3,
        f"{forever}Promise.resolve(4)": 4,
        "setInterval(() => {}, 9).unref(); callback(null, 5)": 5,
    }
    assert outcomes(handlers["three"], cases) == ["written"]


def test_a_request_that_waits_for_the_loop_says_so_before_its_time_is_up(handlers):
    [line] = outcomes(handlers["three"], {"setTimeout(() => {}, 1950); callback(null, 1)": 1})
    assert "there is: Timeout" in line and "callbackWaitsForEmptyEventLoop" in line


def test_what_is_due_at_once_still_runs_and_a_late_error_is_logged(handlers):
    cases = {
        "process.nextTick(say('tick')); setImmediate(say('immediate')); Promise.resolve(1)": 1,
        "Promise.reject(new Error('stray')); Promise.resolve(2)": 2,
        "callback(null, 3); throw new Error('late')": 3,
    }
    lines = outcomes(handlers["three"], cases)
    assert lines[:2] == ["tick", "immediate"]
    assert [line for line in lines if "Error" in line] == ["Error: stray", "Error: late"]


def test_a_null_that_the_handler_did_not_give_is_not_silent(handlers):
    cases = dict.fromkeys(["later(say('worked')); undefined", "1", "Promise.resolve()"])
    assert outcomes(handlers["three"], cases) == ["worked", *[UNANSWERED] * 3]
    assert outcomes(handlers["two"], {"undefined": None}) == [UNANSWERED]
    assert outcomes(handlers["early"], {"": None}) == [UNANSWERED]
    assert outcomes(handlers["one"], {"later(say('worked')); undefined": None}) == ["worked"]


def test_each_way_to_fail_is_a_failure(handlers):
    forever, error = "setInterval(() => {}, 9); ", "new RangeError('x')"
    cases = {
        f"throw {error}": "RangeError\0",
        f"Promise.reject({error})": "RangeError\0",
        "Promise.reject()": "Error\0",
        f"{forever}callback({error})": "RangeError\0",
        "callback(false, 1)": "Error\0",
        f"later(() => context.fail({error}))": "RangeError\0",
        "context.fail()": "Error\0",
        "context.done('text', 1)": "Error\0",
        f"later(() => {{ throw {error}; }}); callback(null, 1)": "RangeError\0",
        f"Promise.reject({error}); later(() => context.succeed(1))": "RangeError\0",
        "new Promise(() => {})": "BootstrapError\0",
        "process.exit(0)": "",
        "later(process.exit); callback(null, 1)": "",
    }
    results, shown = serve(handlers["three"], *cases, options=["--public"])
    assert results == []
    assert re.findall(r"failed: (.*)\n", shown) == list(cases.values())


@pytest.mark.parametrize(
    "handler",
    ["(...all) => h(...all)", "(e, c, cb = h) => h(e, c, cb)", "function () { h(...arguments); }"],
)
def test_a_callback_is_awaited_however_the_handler_takes_it(built, handler):
    source = f"""
        function h(event, context, callback) {{
          if (event === 'later') setTimeout(callback, 1, null, event);
          if (event === 'timer') return setTimeout(callback, 1, null, event);
        }}
        exports.handler = {handler};
    """
    events = ["later", "never", "never", "timer"]
    results, _ = serve(built(source, "keep_state = true"), *events, options=KEEP)
    assert results == ["later", None, None, "timer"]


@pytest.mark.parametrize(("top", "settings"), [("tick();", ""), ("", "keep_state = true")])
def test_a_handler_of_the_event_alone_waits_for_no_loop_that_stays_busy(built, top, settings):
    source = f"const tick = () => setInterval(() => {{}}, 9); {top}"
    source += "exports.handler = ({ a, ...b } = {}) => { tick(); };"
    assert serve(built(source, settings), {}) == ([None], "")


def test_nothing_of_one_call_answers_or_fails_the_next(built):
    events = [
        "Promise.reject(new Error('stray')); Promise.resolve(1)",
        "globalThis.old = context; setImmediate(() => { throw new Error('first'); })",
        "old.succeed(require('wallet').objects.get(require('wallet').objects.create(1)));"
        "later(() => callback(null, 2))",
    ]
    function = built(BODIES, 'handler = "index.three"\nkeep_state = true')
    assert serve(function, *events, options=KEEP)[0] == [1, 2]


def test_a_rejection_at_the_top_level_fails_the_import(built):
    function = built("Promise.reject(new Error('x')); exports.handler = () => 1;")
    assert serve(function, 0, options=["--public"]) == ([], "failed: ImportError\0\n")


def test_a_result_is_what_json_makes_of_it(handlers):
    body = """
        BigInt.prototype.toJSON = function () { return `${this}`; };
        const value = {
          a: 1, f() {}, s: Symbol(), list: [() => 1, Symbol(), undefined], gone: { toJSON() {} },
          error: Object.assign(new Error('x'), { code: 7 }), key: { toJSON: (key) => key },
          boxed: [Object(1), Object('a'), Object(false)], big: 1n, sets: [new Set([1]), new Set()],
          floats: Float32Array.of(0.5), tagged: { [Symbol.toStringTag]: 'Row', id: 1 },
        };
        [value, JSON.parse(JSON.stringify(value))]
    """
    [(ours, jsons)], log = serve(handlers["one"], body)
    assert ours == jsons
    place = 'result["0"]["sets"]["0"]'
    assert log == f"[wallet: {place} has the type Set, which becomes {{}} as in JSON]\n"


def test_a_result_keeps_what_json_lacks(handlers):
    body = "[Buffer.of(1), 2n ** 70n, new Map([[1, 2]]), Infinity]"
    assert outcomes(handlers["one"], {body: [b"\1", 2**70, {1: 2}, float("inf")]}) == []


def test_an_event_has_objects_whatever_their_keys(built):
    function = built("exports.handler = (event) => [event.list[0].a, event.list[0].b, event]")
    event = {"list": [{"a": 1, "__proto__": {"b": 2}}], "__proto__": None, "map": {1: b"2"}}
    assert serve(function, event) == ([[1, None, event]], "")


def test_a_streamed_body_is_the_result(built):
    source = """
        import { Readable } from 'node:stream';
        import { pipeline } from 'node:stream/promises';
        const { HttpResponseStream, streamifyResponse } = awslambda;
        export const handler = streamifyResponse(async (event, out, context) => eval(event));
    """
    response = {"statusCode": 201, "headers": {"a": "b"}}
    cases = {
        "out.write('a'); out.end(); out.finished()": "a",
        "out.setContentType('text/plain'); out.write('one '); out.end(context.functionName)": (
            "one f"
        ),
        "out.write({ a: 1 }); setTimeout(() => out.end(), 9)": '{"a":1}',
        "const b = Buffer.of(1); out.write(b); b[0] = 2; out.write('ff', 'hex'); out.end('é')": (
            b"\1\xff\xc3\xa9"
        ),
        "pipeline(Readable.from(Array(99).fill('x'.repeat(9999))), out)": "x" * 99 * 9999,
        f"HttpResponseStream.from(out, {response}).end('made')": response | {"body": "made"},
        "out.end()": "",
    }
    function = built({"index.mjs": source})
    assert outcomes(function, cases) == []
    failures = {
        "out.write('half')": "the handler never ends its response stream",
        "out.end('half'); throw new Error('thrown')": "Error: thrown",
        "out.destroy(new Error('destroyed'))": "Error: destroyed",
    }
    results, log = serve(function, *failures)
    assert (results, re.findall(r"failed: (?:\w+: )??(.*)", log)) == ([], list(failures.values()))
