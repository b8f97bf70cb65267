"""The Python bootstrap, run by a zygote's interpreter with plain files for /dev/wallet."""

import json
import subprocess

import cbor2
import pytest
from testkit.apps import ECHO, write
from wallet._build import cpython, wheels
from wallet._build.lock import Lock
from wallet._build.requirements import Requirements
from wallet._build.zygote import Recipe

START = """
import os, pathlib, sys
sys.path += sys.argv[2:]
import _wallet.bootstrap
from _wallet import exchange

# The file holds one request, and the last answer is the one that counts.
exchange._MAPPING_SIZE = 0  # all of it
receive = exchange.receive
exchange.receive = lambda: receive() or os._exit(0)
answer = pathlib.Path(sys.argv[1], "answer")
os.writev = lambda _, parts: answer.write_bytes(b"".join(parts))
_wallet.bootstrap.main(sys.argv[1])
"""


@pytest.fixture(scope="module")
def interpreter():
    pins = Lock(None, write=False, update=False).pins(Recipe(Requirements()))
    python = cpython.install(pins.debian, pins.conda)
    return python, wheels.install(python, pins.wheels[0], Requirements()) / python.site_packages


@pytest.fixture
def serve(interpreter, tmp_path_factory):
    """Gives the result of one request, or the text of its error, or that of the zygote's."""

    def serve(source, event=None, module="function", preload="", files=None):
        description = {"version": 1, "handler": f"{module}.handler", "name": "f"}
        description |= {"memory": 64 << 20, "timeout": 100.0}
        base = {f"function/{module}.py": source, "etc/wallet/preload": preload}
        base |= {"function/.wallet/function.json": json.dumps(description)}
        base |= {"dev/wallet/function": "", "dev/wallet/request": b"\0" + cbor2.dumps(event)}
        base |= {
            "dev/wallet/context": bytes(4096),
            "dev/wallet/snapshot": "",
            "dev/wallet/restarted": "",
            "dev/wallet/reached": "",
        }
        root = write(tmp_path_factory.mktemp("root"), base | (files or {}))
        python, site = interpreter
        command = python.command("-c", START, root, site, cpython.SOURCES, root / "site")
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            return f"zygote: {done.stderr}"
        answer = (root / "answer").read_bytes()
        if answer.startswith(b"c"):
            return cbor2.loads(answer[1:])
        return answer.partition(b"\0")[2].decode().replace(str(root), "")

    return serve


def test_values_pass_unchanged(serve):
    event = {"b": b"\0\xff", "n": [-(2**80), 0.1, None, True], 7: "é"}
    assert serve(ECHO, event) == event


@pytest.mark.parametrize(
    "source",
    [
        "def handler(event, context): return [event, context.memory_limit_in_mb]",
        "def handler(e, c): return [e, c.get_remaining_time_in_millis() > 50_000 and '64']",
        "def handler(event, context=None): return [event, context.function_name and '64']",
        "def handler(event, size='64'): return [event, size]",
        "def lambda_handler(event, context): return [event, context.aws_request_id and '64']",
        "async def handler(event): return [event, '64']",
        """
        import functools
        def inner(event, context): return [event, context.memory_limit_in_mb]
        handler = functools.wraps(inner)(lambda *arguments: inner(*arguments))
        """,
        """
        import functools
        def inner(event, size): return [event, size]
        handler = functools.wraps(inner)(lambda event: inner(event, "64"))
        """,
    ],
)
def test_each_kind_of_handler_gets_its_arguments(serve, source):
    assert serve(source, 1) == [1, "64"]


def test_relative_and_plain_imports_give_the_same_modules(serve):
    source = """
        import pickle, util, lib.deep
        from . import util as relative
        from .lib import deep
        try:
            from . import absent
        except ImportError:
            absent = None
        def handler(event):
            same = [relative is util, deep is lib.deep, deep.util is util, util.me.util is util]
            thing = pickle.loads(pickle.dumps(deep.Thing()))
            return [same, __name__, type(thing).__module__, absent, open("data.txt").read()]
    """
    files = {"function/util.py": "from . import function as me", "function/data.txt": "data"}
    files |= {"function/lib/__init__.py": "from . import deep"}
    files |= {"function/lib/deep.py": "import util\nclass Thing: pass"}
    assert serve(source, files=files) == [[True] * 4, "function", "lib.deep", None, "data"]


def test_a_package_behaves_as_under_plain_python(serve):
    source = """
        import pkg
        from .pkg.parse import parse
        from .pkg.six.moves import made
        def handler(event):
            same = [pkg.parse is parse, pkg.other.parse is parse, pkg.made is made]
            return [same, pkg.__package__, pkg.other.__package__, pkg.other.__spec__.parent]
    """
    files = {
        "function/pkg/__init__.py": """
            from pkg.parse import parse
            from pkg import other
            from .six.moves import made
        """,
        "function/pkg/parse.py": "def parse(): pass",
        "function/pkg/other.py": "from .parse import parse",
        "function/pkg/six.py": """
            import sys
            __path__ = []
            moves = sys.modules[f"{__name__}.moves"] = type(sys)("moves")
            moves.made = object()
        """,
    }
    assert serve(source, files=files) == [[True] * 3, "pkg", "pkg", "pkg"]
    assert "No module named 'pkg.absent'" in serve("from .pkg.absent import a", files=files)


def test_a_module_named_as_one_of_pythons_has_relative_imports(serve):
    source = "from . import util\ndef handler(event): return util.__name__"
    assert serve(source, module="time", files={"function/util.py": ""}) == "util"


@pytest.mark.parametrize("module", ["time", "os", "random", "my-job", "test", "json"])
def test_a_function_may_have_any_file_name(serve, module):
    assert serve(ECHO, 5, module=module) == 5


def test_a_module_of_the_function_hides_a_preloaded_one(serve):
    files = {"site/util.py": "WHO = 'zygote'", "function/util.py": "WHO = 'function'"}
    source = "import util\ndef handler(event): return util.WHO"
    assert serve(source, preload="util", files=files) == "function"


def test_only_a_guessed_preload_may_fail(serve):
    assert serve(ECHO, 5, preload="absent?") == 5
    assert serve(ECHO, 5, preload="absent").startswith("zygote: cannot preload absent")


def test_a_failed_preload_is_named_when_the_second_attempt_fails_otherwise(serve):
    once = """
        import sys
        if hasattr(sys, "tried"):
            raise ImportError("cannot load module more than once")
        sys.tried = True
        raise OSError("libneeded.so is missing")
    """
    options = {"preload": "once?", "files": {"site/once/__init__.py": once}}
    assert "libneeded.so is missing" in serve("import once", **options)
    assert "libneeded" not in serve("import absent", **options)


def test_modules_of_the_function_do_not_disturb_the_bootstraps_later_imports(serve):
    source = """
        import functools, token
        @functools.cache
        async def handler(event, context):
            import token as again
            return [again is token, token.MINE, len(context.aws_request_id)]
    """
    files = {f"function/{name}.py": "MINE = 1" for name in ("token", "platform", "enum", "queue")}
    assert serve(source, files=files) == [True, 1, 32]


def test_random_is_reseeded_before_the_import_and_before_the_request(serve):
    source = """
        import random
        at_import = random.random()
        random.seed(1)
        def handler(event): return [at_import, random.random()]
    """
    files = {"site/seeded.py": "import random; random.seed(1)"}
    runs = [serve(source, preload="seeded", files=files) for _ in range(2)]
    assert len({*runs[0], *runs[1]}) == 4


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ("{'a': io.BytesIO(b'ab').getbuffer()}", {"a": b"ab"}),
        ("['x' * 300, (memoryview(b''),)]", ["x" * 300, [b""]]),
        ("[memoryview(b'abc')[::2]]", [b"ac"]),
        ("collections.OrderedDict(a=memoryview(b'ab'))", {"a": b"ab"}),
    ],
)
def test_any_view_is_bytes(serve, result, expected):
    assert serve(f"import collections, io\ndef handler(event): return {result}") == expected


def test_a_traceback_has_the_frames_of_the_function_and_no_others(serve):
    files = {"function/util.py": "raise KeyError('k')"}
    assert serve("from . import util", files=files).splitlines() == [
        "Traceback (most recent call last):",
        '  File "/function/function.py", line 1, in <module>',
        "    from . import util",
        '  File "/function/util.py", line 1, in <module>',
        "    raise KeyError('k')",
        "KeyError: 'k'",
    ]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def handler(event)", "SyntaxError: expected ':'"),
        ("def main(event): pass", "function.py has no function handler(event) (it defines main)"),
        ("import boto3", "add boto3 to the function's requirements.txt"),
        ("handler = 3", "handler in function.py is not a function"),
        ("def handler(): pass", "handler() must take (event) or (event, context)"),
        ("def handler(event): raise SystemExit(3)", "SystemExit: 3"),
        ("def handler(event): raise ValueError('\\udc80')", "ValueError: \\udc80"),
        ("def handler(event): return {'a': [0, object()]}", "result['a'][1] has the type object"),
        ("def handler(event): return [{1}]", "not serialisable: result[0] has the type set"),
        ("def handler(event): return '\\udc80'", "not serialisable: 'utf-8' codec"),
        ("def handler(e): a = []; a += [a, a]; return a", "not serialisable: it holds itself"),
        ("def handler(a):\n for _ in range(10**5): a = [a]\n return a", "nested over 200 deep"),
        (
            "import datetime\ndef handler(event): return datetime.date.today()",
            "not serialisable: result has the type datetime.date",
        ),
    ],
)
def test_a_failure_gets_a_short_message_with_its_cause(serve, source, message):
    error = serve(source)
    assert message in error
    assert len(error.splitlines()) <= 5


def test_a_forked_child_does_not_answer(serve):
    source = """
        import os, sys
        def handler(event):
            if os.fork() == 0:
                sys.exit(7)
            return os.waitstatus_to_exitcode(os.wait()[1])
    """
    assert serve(source) == 7
