"""What Lambda's runtime gives a Node.js function: its context, console, globals and modules."""

import json
import re

import pytest
from testkit.functions.host_harness import serve

TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z"


def test_the_context_and_the_store_describe_each_request(built):
    source = """
        const { InvokeStore: store } = awslambda;
        const atImport = [store.getRequestId(), process.env._X_AMZN_TRACE_ID];
        exports.handler = async (event, context) => {
          const seen = [store.getRequestId(), store.getXRayTraceId(), store.get('own')];
          store.set('own', 1);
          const left = context.getRemainingTimeInMillis();
          const trace = process.env._X_AMZN_TRACE_ID;
          return [context, Object.keys(context), left, seen, trace, atImport];
        };
    """
    function = built(source, 'timeout = 100\nmemory = "512M"\nkeep_state = true')
    results, _ = serve(function, 0, 0, options=["--keep-state"])
    for context, names, left, seen, trace, at_import in results:
        assert {"succeed", "fail", "done", "identity", "clientContext", "tenantId"} < set(names)
        assert context["callbackWaitsForEmptyEventLoop"] is True
        assert (context["functionName"], context["functionVersion"]) == ("f", "$LATEST")
        assert context["memoryLimitInMB"] == "512"
        assert context["invokedFunctionArn"].endswith(":function:f")
        assert context["logGroupName"] == "/aws/lambda/f" and context["logStreamName"]
        assert isinstance(left, int) and 50_000 < left <= 100_000
        assert re.fullmatch(r"Root=1-[0-9a-f]{8}-[0-9a-f]{24};Parent=[0-9a-f]{16};Sampled=0", trace)
        assert seen == [context["awsRequestId"], trace, None]
        assert at_import == ["-", None]
    assert results[0][4] != results[1][4]


def test_a_repeated_import_counts_towards_the_time_of_a_request(built):
    source = """
        require('node:crypto').randomBytes(1);
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 200);
        exports.handler = (event, context) => context.getRemainingTimeInMillis();
    """
    [left], _ = serve(built(source, "timeout = 100"), 0)
    assert 50_000 < left <= 99_800


def test_a_line_of_the_console_has_its_time_request_and_level(built):
    source = """
        console.log('imported');
        exports.handler = async (event, { awsRequestId }) => {
          for (const name of event) console[name]('%s of', name, { a: 1 });
          return awsRequestId;
        };
    """
    names = ["trace", "debug", "log", "info", "warn", "error", "fatal"]
    [request], log = serve(built(source), names)
    levels = [name.replace("log", "info").upper() for name in names]
    expected = [f"{request}\t{b}\t{a} of {{ a: 1 }}" for a, b in zip(names, levels, strict=True)]
    assert re.findall(rf"^{TIME}\t(.*)", log, re.MULTILINE) == ["-\tINFO\timported", *expected]


def test_variables_choose_the_format_and_the_level_of_the_console(built):
    source = """
        exports.handler = async (event, { awsRequestId }) => {
          console.info('dropped');
          console.warn({ order: 7 });
          console.warn({ order: 7n });
          console.error('failed %d times', 2, new RangeError('far'));
          console.error(Object.assign(new Error('alone'), { code: 7 }));
          return awsRequestId;
        };
    """
    env = 'env = { AWS_LAMBDA_LOG_FORMAT = "JSON", AWS_LAMBDA_LOG_LEVEL = "warn" }'
    [request], log = serve(built(source, env), 0)
    lone, big, several, error = map(json.loads, log.splitlines())
    assert re.fullmatch(TIME, lone.pop("timestamp"))
    assert lone == {"level": "WARN", "requestId": request, "message": {"order": 7}}
    assert big["message"] == "{ order: 7n }"
    assert several["message"].startswith("failed 2 times RangeError: far")
    assert (several["errorType"], several["stackTrace"][0]) == ("RangeError", "RangeError: far")
    assert (error["message"]["errorMessage"], error["message"]["code"]) == ("alone", 7)


@pytest.mark.parametrize(
    ("handler", "file", "source"),
    [
        ("src/handlers/app.handler", "src/handlers/app.mjs", "export const handler = () => 1"),
        ("src.app.handler", "src/app.cjs", "exports.handler = () => 1"),
        ("v1.2/app.routes.$get", "v1.2/app.js", "exports.routes = { $get: () => 1 }"),
        ("app.handler", "app.mjs", "export default { handler: await (() => 1) }"),
        ("app.handler", "app/index.js", "exports.handler = () => 1"),
        ("app.default", "app.mjs", "export default () => 1"),
        ("src/app.handler", "src/app.js", "exports.handler = () => require('lib/one')"),
    ],
)
def test_a_handler_is_found_by_its_name(built, handler, file, source):
    files = {file: source, "lib/one.js": "module.exports = 1"}
    assert serve(built(files, f'handler = "{handler}"'), 0) == ([1], "")


def test_an_es_module_imports_its_dependencies(built):
    package = {"type": "module", "dependencies": {"mustache": "^3.2.1"}}
    files = {
        "package.json": json.dumps(package | {"imports": {"#name": "./name.js"}}),
        "name.js": "export default await Promise.resolve('&')",
        "index.js": """
            import mustache from 'mustache';
            import name from '#name';
            export const handler = async () => mustache.render('{{name}}', { name });
        """,
    }
    assert serve(built(files), 0) == (["&amp;"], "")


def test_a_missing_package_is_named_with_its_remedy(built):
    function = built("exports.handler = async (event) => eval(event)")
    events = "require('@aws-sdk/client-s3')", "import('aws-sdk/clients/s3.js')", "require('ms')"
    _, log = serve(function, *events, "require('./own')")
    names = re.findall(r"`npm install --save-prod (.*?)`", log)
    assert names == ["@aws-sdk/client-s3", "aws-sdk", "ms"]
    assert log.count("this runtime has no AWS SDK") == 2


def test_a_slow_lookup_of_the_import_does_not_fail_in_the_warm_up(built):
    source = """
        require('node:crypto').pbkdf2('a', 'b', 200_000, 32, 'sha256', () => {});
        const found = require('node:dns/promises').lookup('harness.test').then(Boolean, String);
        exports.handler = () => found;
    """
    function = built(source, 'warmup = 1\nenv.UV_THREADPOOL_SIZE = "1"')
    results, log = serve(function, 0, options=["--port", "9"])
    assert results == [True] and "the import connects to harness.test" in log
