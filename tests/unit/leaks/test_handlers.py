"""What real handlers do: each way of keeping state is found, and harmless habits are not."""

import json
import tempfile
from pathlib import Path

from testkit.functions.leak_marks import check
from wallet._build import runtimes


def test_caches_are_state_unless_they_hold_more_than_their_key():
    check("""
        import functools
        upper, sessions, client = {}, {}, None
        @functools.lru_cache  # state
        def double(n):
            return 2 * n
        def handler(event):
            global client
            user = event["user"]
            if client is None:
                client = {"port": 1}  # state
            if user not in upper:
                upper[user] = user.upper()  # state
            session = sessions.setdefault(user, event["secret"])  # leak
            return [double(event["n"]), upper[user], session, client["port"]]
    """)


def test_a_recursive_memo_and_a_cached_property_are_state():
    check("""
        import functools
        known = {0: 0, 1: 1}
        def fibonacci(n):
            if n not in known:
                known[n] = fibonacci(n - 1) + fibonacci(n - 2)  # state
            return known[n]
        class Settings:
            @functools.cached_property
            def scale(self):
                return 2
        settings = Settings()
        def handler(event):
            return fibonacci(event["n"]) * settings.scale  # state
    """)


def test_shared_objects_behind_a_copy_or_a_closure():
    check("""
        DEFAULTS, RESPONSE, callback = {"headers": {}}, {"status": 200}, lambda: None
        def handler(event):
            global callback
            options = DEFAULTS.copy()
            options["headers"][event["user"]] = event["secret"]  # leak
            RESPONSE["body"] = [options, callback()]
            callback = lambda: event["secret"]  # leak
            return RESPONSE  # read
    """)


def test_containers_that_native_code_changes():
    check("""
        import collections, hashlib, heapq, io, itertools, json, queue, sqlite3
        merged, recent, heap, tally = {}, collections.deque(maxlen=2), [], collections.Counter()
        groups, buffer, digest = collections.defaultdict(list), io.StringIO(), hashlib.sha256()
        numbers, pool, waiting, raw = itertools.count(), [1, 2, 3, 4], queue.Queue(), bytearray()
        database, sizes = sqlite3.connect(":memory:"), []
        database.execute("create table t (x)")
        waiting.put("")
        def handler(event):
            secret = event["secret"]
            merged.update({event["user"]: secret})  # leak
            recent.append(secret)  # leak
            heapq.heappush(heap, secret)  # leak
            tally["all"] += 1  # state
            groups["all"].append(secret)  # leak
            buffer.write(secret)  # leak
            digest.update(secret.encode())  # leak
            raw.extend(secret.encode())  # leak
            waiting.put(secret)  # leak
            sizes.append(secret)  # state
            database.execute("insert into t values (?)", (secret,))  # leak
            return [
                json.dumps(merged), list(recent), heap[0], f"{groups['all']}", buffer.getvalue(),
                digest.hexdigest(), bytes(raw), len(sizes),
                waiting.get(),  # state, since it takes what the import has put there
                database.execute("select * from t").fetchall(),
                next(numbers),  # state
                pool.pop(),  # state
            ]
    """)


def test_kinds_of_attribute():
    check("""
        import dataclasses, os, threading
        class Slots:
            __slots__ = ("value",)
        class Guarded:
            _value = None
            @property
            def value(self):
                return self._value
            @value.setter
            def value(self, value):
                self._value = value  # leak
        @dataclasses.dataclass
        class Record:
            secret: str
        slots, guarded, local, record = Slots(), Guarded(), threading.local(), Record("")
        def handler(event):
            global record
            old = [getattr(slots, "value", 0), guarded.value, getattr(local, "value", 0)]
            old += [os.environ.get("TOKEN"), vars(handler).get("last"), dataclasses.asdict(record)]
            slots.value = event["secret"]  # leak
            guarded.value = event["secret"]
            setattr(local, "value", event["secret"])  # leak
            os.environ["TOKEN"] = event["secret"]  # leak
            handler.last = event  # leak
            record = Record(secret=event["secret"])  # leak
            return old
    """)


def test_generators_coroutines_threads_and_logs():
    check("""
        import asyncio, logging, threading
        def count():
            number = 0
            while True:
                number += 1
                yield number  # state
        numbers, first, second, third = count(), None, None, None
        def keep(*values, **named):
            global second
            second = named["value"]  # leak
        async def swap(value):
            global first
            await asyncio.sleep(0)
            old, first = first, value  # leak
            return old
        async def handler(event, context):
            global third
            logging.warning("the one before: %s", second)
            thread = threading.Thread(target=keep, kwargs={"value": event["secret"]})
            thread.start()
            thread.join()
            try:
                raise KeyError(third)
            except KeyError as error:
                print(error)
            third = event["secret"]  # leak
            return [next(numbers), await asyncio.gather(swap(event["secret"]))]
    """)


def test_a_scalar_event():
    source = """
        seen = []
        def handler(event):
            seen.append(event)  # leak
            return seen
    """
    check(source, events=[7])


def test_files_in_tmp():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        mine = Path(folder, "mine")
        mine.write_text("")
        check(f"""
            import json, os, pathlib
            os.chdir({folder!r})
            def handler(event):
                os.makedirs("work", exist_ok=True)
                if not os.path.exists("work/model"):
                    pathlib.Path("work/model").write_text("weights")  # state
                with open("mine", "a") as file:
                    json.dump(event["secret"], file)  # leak
                open("scratch", "w").write(event["secret"])
                assert open("scratch").read() == event["secret"]
                return open("mine").read()
        """)
        assert list(Path(folder).iterdir()) == [mine]


def test_state_in_a_library():
    (finding,) = check("""
        import http.cookies, urllib.parse
        jar = http.cookies.SimpleCookie()
        def handler(event):
            jar.load(event["user"] + "=" + urllib.parse.quote(event["secret"]))  # leak
            return jar.output()
    """)[:1]
    assert finding.write.line.file == f"{runtimes.DEFAULTS['python'].name}/http/cookies.py"


def test_the_standard_librarys_own_caches_are_quiet():
    check("""
        import base64, collections.abc, concurrent.futures, copy, csv, datetime, decimal, enum
        import fnmatch, io, json, logging, mimetypes, pathlib, random, re, string, tempfile
        import textwrap, threading, typing, urllib.parse, uuid, warnings
        Colour = enum.Flag("Colour", "RED BLUE")
        def handler(event):
            import fractions
            user = event["user"]
            logging.basicConfig(level=logging.INFO)
            logging.getLogger(user).info("from %s", user)
            warnings.warn("old")
            table = io.StringIO()
            csv.writer(table).writerow(event.values())
            with tempfile.NamedTemporaryFile() as file:
                file.write(user.encode())
            with concurrent.futures.ThreadPoolExecutor(1) as pool:
                upper = list(pool.map(str.upper, [user]))
            match {"user": user}:
                case {"user": str(name)}:
                    pass
            return [
                re.sub(user, event["secret"], "ada bob"), fnmatch.fnmatch("ada", user + "*"),
                urllib.parse.urlsplit(f"https://{user}/").netloc, urllib.parse.quote(user + " "),
                str(datetime.datetime.strptime(str(event["n"]), "%d")), str(uuid.uuid4()),
                str(decimal.Decimal(event["n"]) / 7), str(fractions.Fraction(event["n"], 7)),
                random.choice(user), copy.deepcopy(event), json.dumps(event, indent=1), upper,
                user.encode("idna"), base64.b32encode(user.encode()), textwrap.fill(user), name,
                string.Template("$user").substitute(event), str(pathlib.Path(user) / "a"),
                repr(Colour.RED | Colour.BLUE), str(typing.List[int]), table.getvalue(), file.name,
                isinstance(event, collections.abc.Mapping), threading.Thread().name,
            ]
    """)


def test_a_handler_that_tidies_up_is_quiet():
    check("""
        import contextlib, contextvars, decimal, io, random
        ZERO, user = decimal.Decimal(0), contextvars.ContextVar("user")
        TABLE = {n: [n] for n in range(9)}
        depth, stack, scratch, pending, current = 0, [], {}, [], None
        buffer, generator, slots = io.StringIO(), random.Random(), [0, 0]
        def handler(event):
            global depth, pending, current
            before = [depth, len(stack), dict(scratch), list(pending), current]
            depth += 1
            stack.append(event["n"])
            scratch[event["user"]] = current = event["secret"]
            pending.append(event["secret"])
            buffer.seek(0)
            buffer.truncate()
            buffer.write(event["secret"])
            generator.seed(event["n"])
            slots[0] = event["n"]
            user.set(event["user"])
            total = ZERO
            total += event["n"]
            with contextlib.redirect_stdout(buffer):
                print(user.get(), total)
            result = [before, buffer.getvalue(), generator.random(), TABLE[stack.pop()], sum(slots)]
            del scratch[event["user"]]
            depth, pending, current = depth - 1, [], None
            return result
    """)


def test_a_function_with_many_names_and_constants():
    """Its instructions need the prefix EXTENDED_ARG."""
    names = "; ".join(f"v{number} = {json.dumps(str(number))}" for number in range(300))
    check(f"""
        last = None
        def handler(event):
            global last
            {names}
            old = last
            last = event["secret"]  # leak
            return old
    """)


def test_storage_is_meant_to_keep_state():
    source = """
        import nosql
        from wallet import state
        tables = nosql.nosql.get_instance()
        def handler(event):
            secret = state.unseal(state.seal(event["secret"].encode())).decode()
            tables.insert("t", ("k", "all"), ("user", event["user"]), {"s": secret})
            return tables.query("t", ("k", "all"), "user")
    """
    check(source, **{"wallet.toml": "version = 1\n[functions.f]\nstorage = true\n"})


def test_what_a_warm_up_sets_is_quiet():
    source = """
        model = None
        def handler(event):
            global model
            if not model:
                model = [1, 2]
            return model
    """
    check(source, **{"wallet.toml": "version = 1\n[functions.f]\nwarmup = {}\n"})
