"""A snapshot does not repeat itself, in either runtime, on the host harness."""

import socket

import pytest
from testkit.functions.gramine import on_both, only_on
from testkit.functions.host_harness import serve
from testkit.functions.snapshots import REQUESTS, built, quick, run, sorted_out
from wallet import WalletError

pytestmark = on_both


def test_each_request_is_a_new_process_that_still_answers_to_its_old_id(tmp_path, libos):
    source = """
        import fcntl, os, signal, threading
        at_import, seen = os.getpid(), []
        signal.signal(signal.SIGUSR1, lambda *_: seen.append(1))
        fcntl.lockf(file := open("/tmp/lock", "w"), fcntl.LOCK_EX)
        def handler(event):
            own = os.getpid()
            os.kill(at_import, signal.SIGUSR1)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            threading.Thread(target=signal.pthread_kill, args=(threading.get_ident(), 0)).start()
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not (child := os.fork()):
                os._exit(os.getppid() != own)
            assert os.waitpid(child, 0) == (child, 0) and len(seen) == 2
            assert int(os.readlink("/proc/self")) == threading.get_native_id() == own != at_import
            listed = int(open(f"/proc/{at_import}/stat").read().split()[0])
            return {"own": own, "child": child, "listed": listed}
    """
    results = quick(built(tmp_path, source))
    if libos == "gramine":
        # This is why a function on Gramine must ask for children.
        assert sorted_out(results)[0] == {"own"} and results[0]["listed"] == 1
    else:
        assert sorted_out(results)[0] == {"own", "child", "listed"}
        assert all(each["listed"] == each["own"] for each in results)


AT_FORK = """
    import ctypes, os, queue, threading
    calls = []
    note = lambda name: lambda: calls.append(name)
    os.register_at_fork(
        before=note("before"), after_in_parent=note("parent"), after_in_child=note("child")
    )
    in_c = [ctypes.CFUNCTYPE(None)(note(f"C {name}")) for name in ("before", "parent", "child")]
    getattr(ctypes.CDLL(None), "__register_atfork")(*in_c, None)
"""


def test_the_at_fork_handlers_run_as_in_a_child(tmp_path):
    results = quick(built(tmp_path, f"{AT_FORK}\n    def handler(event): return calls"))
    assert results == [["before", "C before", "C child", "child"]] * REQUESTS


def test_a_real_fork_in_a_request_runs_the_standard_librarys_handlers(tmp_path):
    source = f"""{AT_FORK}
    import random
    def handler(event):
        random.seed(1)
        if not os.fork():
            os._exit(random.random() == random.Random(1).random())
        return os.wait()[1]
    """
    assert quick(built(tmp_path, source)) == [0] * REQUESTS


def test_a_native_handler_runs_though_python_has_none(tmp_path):
    source = """
        import ctypes
        libc = ctypes.CDLL(None)
        expected = [libc.srand(1), libc.rand(), libc.rand(), libc.srand(1)][2]
        getattr(libc, "__register_atfork")(None, None, libc.rand, None)
        def handler(event): return libc.rand() == expected
    """
    assert quick(built(tmp_path, source)) == [True] * REQUESTS


def test_a_thread_of_the_import_lives_on_and_pythons_handlers_run(tmp_path):
    source = f"""{AT_FORK}
    from concurrent.futures import ThreadPoolExecutor
    pool = ThreadPoolExecutor(1)
    pool.submit(int).result()
    def handler(event): return [pool.submit(abs, -1).result(9), threading.active_count(), calls[-1]]
    """
    assert quick(built(tmp_path, source)) == [[1, 2, "child"]] * REQUESTS


def test_a_child_handler_finds_what_its_before_handler_took_though_a_thread_lives(tmp_path):
    source = """
        import os, threading
        calls = []
        def guard(name, lock):
            os.register_at_fork(
                before=lambda: lock.acquire() and calls.append(f"before {name}"),
                after_in_parent=lock.release,
                after_in_child=lambda: lock.release() or calls.append(f"child {name}"),
            )
        for name in "ab":
            guard(name, threading.Lock())
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        def handler(event): return calls[-4:]
    """
    order = ["before b", "before a", "child a", "child b"]
    assert quick(built(tmp_path, source)) == [order] * REQUESTS


def test_generators_without_a_seed_are_reseeded_and_the_others_left_alone(tmp_path):
    source = """
        import copy, random, ssl, tempfile
        class Own(random.Random):
            __hash__ = None
        made = {"plain": random.Random(), "subclass": Own(), "seeded": random.Random(1)}
        made |= {"later": random.Random(), "again": random.Random(1), "state": random.Random()}
        made |= {f"{name} copy": copy.deepcopy(made[name]) for name in ("plain", "seeded")}
        made["later"].seed(2)
        made["again"].seed()
        made["state"].setstate(random.Random(3).getstate())
        made["plain"].gauss()
        tempfile.mktemp()
        context = ssl.create_default_context()
        def hello():
            tls = context.wrap_bio(ssl.MemoryBIO(), out := ssl.MemoryBIO(), server_hostname="a")
            try: tls.do_handshake()
            except ssl.SSLWantReadError: return out.read()[11:43]
        def handler(event):
            drawn = {name: each.gauss() for name, each in made.items()}
            assert drawn["seeded"] == random.Random(1).gauss()
            drawn["tls"] = hello()
            return drawn | {"tempfile": tempfile.mktemp(), "global": random.random()}
    """
    fresh, same = sorted_out(quick(built(tmp_path, source)))
    assert fresh == {"plain", "subclass", "again", "plain copy", "tempfile", "global", "tls"}
    assert same == {"seeded", "later", "state", "seeded copy"}


def test_a_copy_of_the_global_generator_is_reseeded_unless_that_had_a_seed(tmp_path):
    source = """
        import random
        made = {}
        def copy(name): made.setdefault(name, random.Random(0)).setstate(random.getstate())
        copy("first")
        state = random.getstate()
        random.seed(1); copy("seeded")
        random.setstate(state); copy("put back")
        random.setstate(random.Random(2).getstate()); copy("state")
        random.seed(); copy("again")
        def handler(event): return {name: each.random() for name, each in made.items()}
    """
    fresh, same = sorted_out(quick(built(tmp_path, source)))
    assert (fresh, same) == ({"first", "put back", "again"}, {"seeded", "state"})


def test_nodes_generators_are_reseeded(tmp_path):
    source = """
        const crypto = require('node:crypto');
        const vm = require('node:vm');
        const early = vm.createContext();
        [Math.random(), vm.runInContext('Math.random()', early)];
        exports.handler = async () => ({
          pid: process.pid,
          math: Math.random(),
          early: vm.runInContext('Math.random()', early),
          context: vm.runInNewContext('Math.random()'),
          compiled: vm.compileFunction('return Math.random()', [], {
            parsingContext: vm.createContext(),
          })(),
          uuid: crypto.randomUUID(),
          int: crypto.randomInt(2 ** 40),
          bytes: crypto.randomBytes(9),
          thread: await require('util').promisify(crypto.randomBytes)(9),
          same: process.pid === Number(require('fs').readlinkSync('/proc/self')),
        });
    """
    results = quick(built(tmp_path, source))
    assert sorted_out(results) == (results[0].keys() - {"same"}, {"same"})
    assert results[0]["same"]


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        (
            "import logging\ndef handler(e): return logging.makeLogRecord({}).relativeCreated",
            'preload = ["logging"]',
        ),
        ("exports.handler = () => performance.timeOrigin + performance.now() - Date.now()", ""),
    ],
)
def test_a_clock_that_the_zygote_has_noted_is_right(tmp_path, source, settings):
    assert all(abs(ms) < 300_000 for ms in quick(built(tmp_path, source, settings)))


HOOKS = {
    "wallet": """
        from wallet.hooks import after_restore, before_snapshot
        calls = []
        for name in "ab":
            before_snapshot(calls.append, f"before {name}")
            after_restore(lambda name: calls.append(f"after {name}"), name=name)
        def handler(event): return calls.append("call") or calls
    """,
    "node": """
        const { afterRestore, beforeSnapshot } = require('wallet').hooks;
        const calls = [];
        const later = (text) => () => new Promise(setImmediate).then(() => calls.push(text));
        for (const name of 'ab') {
          beforeSnapshot(later(`before ${name}`));
          afterRestore(later(`after ${name}`));
        }
        exports.handler = () => calls.push('call') && calls;
    """,
}
HOOKS["aws"] = HOOKS["wallet"].replace(
    "wallet.hooks import after_restore, before_snapshot",
    "snapshot_restore_py import register_after_restore as after_restore, "
    "register_before_snapshot as before_snapshot",
)
ORDER = ["call", "before b", "before a", "after a", "after b", "call"]


@pytest.mark.parametrize("kind", HOOKS)
def test_hooks_run_once_around_the_snapshot(tmp_path, kind):
    function = built(tmp_path, HOOKS[kind], "warmup = 1")
    assert quick(function) == [ORDER] * REQUESTS
    assert run(function, ["--keep-state"])[0][1] == [*ORDER, "call"]


@pytest.mark.parametrize("kind", ["wallet", "aws"])
@only_on("wallet")
def test_a_unit_test_runs_the_hooks_too(tmp_path, unprotected_wallet, kind):
    built(tmp_path, HOOKS[kind])
    for _ in range(2):
        function = unprotected_wallet.load(tmp_path / "function.py")
        assert unprotected_wallet.call(function.handler, 0) == ORDER[1:]


@pytest.mark.parametrize(
    ("hook", "told"), [("before_snapshot", "ImportError"), ("after_restore", "ZeroDivisionError")]
)
def test_a_hook_that_fails_fails_every_request(tmp_path, hook, told):
    function = built(tmp_path, f"import wallet\nwallet.hooks.{hook}(divmod, 1, 0)\nhandler = abs")
    assert "ZeroDivisionError" in serve(function, 1)[1]
    options = ["--public", "--keep-state"]
    assert serve(function, 1, 1, options=options) == ([], f"failed: {told}\0\n" * 2)


PYTHON = """
    import ctypes, multiprocessing, os, secrets, sqlite3, ssl, subprocess, threading, uuid
    def keep(): kept.append(os.urandom(9))
    kept = []; {}
    def handler(event): return {{"value": {}}}
"""
NODE = """
    const [crypto, {{ execSync, spawn }}] = [require('crypto'), require('child_process')];
    const [{{ once }}, {{ Worker }}] = [require('events'), require('worker_threads')];
    const kept = {};
    exports.handler = async () => ({{ value: await {} }});
"""
WORKER = """new Worker(`const { parentPort: port } = require('worker_threads');\
port.on('message', () => port.postMessage(Math.random()))`, { eval: true })"""
REPEATERS = {
    "urandom": PYTHON.format("kept = os.urandom(9)", "kept"),
    "uuid": PYTHON.format("kept = str(uuid.uuid4())", "kept"),
    "device": PYTHON.format("kept = open('/dev/urandom', 'rb').read(9)", "kept"),
    "openssl": PYTHON.format("ssl.create_default_context(); kept = ssl.RAND_bytes(9)", "kept"),
    "native": PYTHON.format(
        "draw = sqlite3.connect(':memory:').execute; draw('select random()')",
        "draw('select random()').fetchone()",
    ),
    "thread": PYTHON.format("t = threading.Thread(target=keep); t.start(); t.join()", "kept"),
    "ended child": PYTHON.format(
        "kept = subprocess.check_output(['head', '-c9', '/dev/urandom'])", "kept"
    ),
    "pool": PYTHON.format("import random; pool = multiprocessing.Pool(1)", "pool.apply(eval, "
        "['__import__(\"random\").random()'])"),
    "child": PYTHON.format(
        "p = subprocess.Popen(['cat', '-', '/dev/urandom'], stdin=-1, stdout=-1)",
        "p.stdin.close() or p.stdout.read(9)",
    ),
    "node bytes": NODE.format("crypto.randomBytes(9)", "kept"),
    "node web": NODE.format("crypto.webcrypto.getRandomValues(Buffer.alloc(9))", "kept"),
    "node key": NODE.format("crypto.createECDH('prime256v1').generateKeys()", "kept"),
    "node ended child": NODE.format("execSync('head -c9 /dev/urandom')", "kept"),
    "node child": NODE.format("spawn('sleep', ['99'])", "kept.pid"),
    "node worker": NODE.format(WORKER, "(kept.postMessage(0), once(kept, 'message'))"),
}  # fmt: skip


@pytest.mark.parametrize("kind", REPEATERS)
def test_an_import_that_cannot_be_renewed_is_done_in_each_request(tmp_path, kind, libos):
    if libos == "gramine" and kind in ("pool", "node child", "node ended child"):
        pytest.skip("on Gramine, multiprocessing has no locks and Node.js no children")
    place = "index.js:3" if kind.startswith("node") else "function.py:3"
    results, [notice] = run(built(tmp_path, REPEATERS[kind]))
    assert sorted_out(results)[0] == {"value"}
    assert notice.startswith(place) and "so each request repeats the import" in notice
    assert f'add "{place}" to the function\'s `snapshot_safe`' in notice
    assert ("running" in notice) == (kind in ("pool", "child", "node child", "node worker"))


@pytest.mark.parametrize("kind", ["uuid", "node bytes"])
def test_a_trial_gives_the_notice_and_only_the_right_place_vouches(tmp_path, kind):
    file = "function.py" if kind == "uuid" else "index.js"
    near = f'snapshot_safe = ["{file}:2", "{file[:5]}"]'
    function = built(tmp_path, REPEATERS[kind], near)
    [trial], _ = serve(function, 0, options=["--trial"])
    assert trial == {"notices": run(function)[1]} and len(trial["notices"]) == 1
    for place in (f"{file}:3", file, "*"):
        vouched = built(tmp_path, REPEATERS[kind], f'snapshot_safe = ["{place}"]')
        assert sorted_out(quick(vouched))[1] == {"value"}


@only_on("wallet")
def test_a_pool_that_is_vouched_for_works_in_each_request(tmp_path):
    assert quick(built(tmp_path, REPEATERS["pool"], 'snapshot_safe = ["function.py:3"]'))


@pytest.mark.parametrize("place", ["", "/function/function.py", "./a.py", "a.py:0", "a.py:x", "a/"])
def test_a_place_that_can_match_nothing_is_refused(tmp_path, place):
    with pytest.raises(WalletError, match=r'line 3: .*snapshot_safe: .* such as "function\.py:3"'):
        built(tmp_path, "handler = abs", f'snapshot_safe = ["{place}"]')


def test_a_child_that_has_ended_or_that_a_hook_ends_is_no_fault(tmp_path, libos):
    source = f"""
        import multiprocessing, subprocess, sys, wallet
        lock = {libos == "wallet"} and multiprocessing.get_context("fork").Lock()
        subprocess.run([sys.executable, "-c", "import random"], check=True)
        child = subprocess.Popen(["sleep", "99"])
        wallet.hooks.before_snapshot(lambda: child.kill() or child.wait())
        def handler(event): return child.returncode
    """
    assert quick(built(tmp_path, source)) == [-9] * REQUESTS


def test_a_draw_is_found_though_the_function_has_taken_the_signal(tmp_path):
    source = """
        import os, signal
        signal.signal(signal.SIGRTMAX, signal.SIG_DFL)
        kept = os.urandom(9)
        def handler(event): return {"value": kept}
    """
    results, [notice] = run(built(tmp_path, source))
    assert sorted_out(results)[0] == {"value"} and 'add "*"' in notice


@pytest.mark.parametrize(
    "source",
    [
        """
        import os, time
        imported, kept = time.time(), []
        def handler(event):
            kept.append(os.urandom(9))
            return {"imported": imported, "warm": kept[0], "calls": len(kept)}
        """,
        """
        const crypto = require('crypto');
        const [imported, kept] = [process.pid, []];
        exports.handler = () => {
          kept.push(crypto.randomBytes(9));
          return { imported, warm: kept[0], calls: kept.length };
        };
        """,
    ],
)
def test_a_warm_up_that_cannot_be_renewed_is_repeated_without_the_import(tmp_path, source):
    results, [notice] = run(built(tmp_path, source, "warmup = 1"))
    assert sorted_out(results) == ({"warm"}, {"imported", "calls"}) and results[0]["calls"] == 2
    assert ":4 draws" in notice and "repeats the warm-up" in notice


def test_a_repeated_import_starts_clean_and_its_warm_up_has_no_more_rights(tmp_path):
    source = """
        import os, socket
        os.mkdir("/tmp/once")
        os.mkdir("/dev/shm/once")
        server = socket.create_server(("127.0.0.1", 5000))
        os.urandom(1)
        def reach(port):
            try: return bool(socket.create_connection(("harness.test", port)))
            except OSError: return False
        reached = []
        print("imported")
        def handler(event, context):
            reached.append(reach(PORT))
            return [reached, context.caller, len(event or "")]
    """
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
        function = built(tmp_path, source.replace("PORT", port), "warmup = ''")
        options = ["--port", port, "--caller", "ann"]
        results, log = serve(function, bytes(99_999), options=options)
    assert results == [[[False, True], "ann", 99_999]]
    assert log.count("imported\n") == log.count("repeats the import") == 1


def test_a_repeated_import_that_fails_is_a_failed_import(tmp_path):
    source = """
        import os
        os.urandom(1)
        assert not open("/dev/wallet/restarted").read(), "the second time"
        handler = abs
    """
    function = built(tmp_path, source)
    assert serve(function, 1, options=["--public"]) == ([], "failed: ImportError\0\n")
    assert "AssertionError: the second time" in serve(function, 1, options=["--trial"])[1]
