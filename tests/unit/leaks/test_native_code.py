"""State that passes through native code. Each handler has its clean twin, which is unmarked."""

import pytest
from testkit.functions.leak_marks import EVENTS, check


def test_a_hit_in_one_cache_excuses_no_other_place():
    source = """
        import email.message, functools
        from urllib.parse import urlsplit
        last, mail, hosts = None, email.message.Message(), {}
        class Link(email.message.Message):
            def text(self):
                return super().get_payload()
        @functools.cache  # state
        def describe(url):
            link = Link()
            link.set_payload(url)
            return link
        def handler(event):
            global last
            url = "https://" + event["secret"]
            host = urlsplit(url).netloc
            hosts.setdefault(host, {"names": [host]})  # state
            old, last = last, url  # leak
            mail["Link"] = url  # leak
            return [old, mail.get_all("Link"), hosts[host], describe(url).text()]
    """
    check(source, events=EVENTS[:1])


def test_counters():
    source = """
        import collections
        words, lazily, fresh = (collections.Counter() for _ in range(3))
        def handler(event):
            words.update(event["secret"].split())  # {0}
            lazily.update(event[key] for key in ["secret"])  # {0}
            fresh.clear()
            fresh.update(event["secret"].split())
            return [words.most_common(5), lazily, fresh]
    """
    check(source.format("leak"))
    check(source.format("state"), events=EVENTS[:1])


def test_removing_and_reordering():
    check("""
        import collections, heapq
        ring, seats, turned = collections.deque("abc"), [*"abcde"], [1, 2]
        cut, emptied, best = [*"abcde"], [1], [0]
        coupons, left, pairs, once = {*"abcde"}, {1, 2}, dict.fromkeys("abcde", 1), {"a": 1}
        turns = collections.OrderedDict(a=1, b=2)
        def handler(event):
            global left
            seen = [ring[0], turned[0], len(cut), list(emptied), once.get("a"), 1 in left, best[0]]
            ring.rotate(1)  # state
            seats.remove(seats[0])  # state
            turned.reverse()  # state
            del cut[0]  # state
            emptied[:] = []  # state
            once.clear()  # state
            left &= {2}  # state
            turns.move_to_end(next(iter(turns)))  # state
            heapq.heappushpop(best, event["n"])  # leak
            seen.append(coupons.pop())  # state
            return [seen, pairs.popitem()]  # state
    """)


def test_removing_and_reordering_that_leaves_nothing():
    check("""
        import collections
        ring, ordered, busy, scratch = collections.deque("abc"), [1, 2], ["a"], [0]
        coupons, pairs, settings = {"a"}, {"a": 1}, {"a": 1}
        def handler(event):
            seen = [ring[0], ordered[0], list(busy), list(coupons), dict(pairs)]
            ring.rotate(1)
            ring.rotate(-1)
            ordered.sort()
            busy.append(event["user"])
            busy.remove(event["user"])
            coupons.pop()
            coupons.add("a")
            pairs[event["user"]] = event["secret"]
            del scratch[:]
            settings.clear()
            scratch.append(event["secret"])
            settings[event["user"]] = event["secret"]
            return [seen, pairs.popitem(), scratch, settings]
    """)


def test_match_and_import_from():
    source = """
        import dataclasses, shared
        @dataclasses.dataclass
        class Record:
            user: str = ""
            port: int = 1
        last, record, seen = {"user": "", "port": 1}, Record(), []
        def handler(event):
            from shared import port, user
            match last, record:
                case {"user": first}, Record(second):  # read
                    pass
            match event:
                case {"secret": str(secret)}:
                    seen.append(secret)  # leak
            last["user"] = secret  # leak
            record.user = secret  # leak
            shared.user = secret  # leak
            last["other"] = record.other = shared.other = secret
            return [first, second, user, port, seen]
    """
    check(source, **{"shared.py": "user, port = '', 1"})


def test_iterators():
    check("""
        import itertools
        zipped, sliced, looped = itertools.count(), iter(range(99)), itertools.cycle("ab")
        ticket, idle, letters = itertools.count().__next__, itertools.count(), "ab"
        def handler(event):
            seen = list(zip(zipped, event["user"]))  # state
            seen += itertools.islice(sliced, 2)  # state
            for letter in looped:  # state
                break
            seen += zip(itertools.count(), iter(letters), [isinstance(idle, int)])
            return [seen, letter, ticket()]  # state
    """)


def test_buffers_and_queues():
    check("""
        import queue
        passing, waiting = queue.SimpleQueue(), queue.SimpleQueue()
        emptied, trimmed, covered, half = (bytearray(3) for _ in range(4))
        waiting.put("")
        def handler(event):
            secret = event["secret"].encode()
            passing.put(secret)
            waiting.put(secret)  # leak
            del emptied[:], trimmed[:1]
            emptied.extend(secret)
            trimmed.extend(secret)  # leak
            covered[0:3] = secret
            half[event["n"] - 3 : event["n"] - 2] = secret[:1]  # leak
            return [passing.get(), waiting.get(), emptied, trimmed, covered, half]
    """)


def test_sqlite():
    check("""
        import sqlite3
        def connect(name=":memory:"):
            database = sqlite3.connect(name)
            database.row_factory = sqlite3.Row
            database.execute("create table if not exists t (x)")
            return database
        common, returning, partly, cursor = connect(), connect(), connect(), connect().cursor()
        connect("kept").close()
        def handler(event):
            row, kept = [event["secret"]], connect("kept")
            kept.execute("insert into t values (?)", row)  # leak
            kept.commit()
            kept.rollback()
            common.execute("with n as (select ?) insert into t select * from n", row)  # leak
            returning.execute("insert into t values (?) returning 1", row).fetchall()  # leak
            partly.execute("delete from t where x is null")
            partly.execute("insert into t values (?)", row)  # leak
            cursor.execute("insert into t values (?)", row)  # leak
            cursor.execute("select * from t")
            others = kept, common, returning, partly
            return [list(cursor), [each.execute("select * from t").fetchall() for each in others]]
    """)


def test_sqlite_that_keeps_nothing():
    check("""
        import os, sqlite3
        def connect(name=":memory:"):
            database = sqlite3.connect(name)
            database.execute("create table if not exists t (x)")
            return database
        cursor, undone, emptied = connect().cursor(), connect(), connect()
        connect("unsaved").close()
        def handler(event):
            row, unsaved, fresh = [event["secret"]], connect("unsaved"), connect("fresh")
            cursor.execute("-- returning one\\nselect * from t where x = ?", row)
            emptied.execute("delete from t")
            rows = list(cursor)
            for database in undone, emptied, unsaved, fresh:
                database.execute("insert into t values (?)", row)
                rows += database.execute("select * from t")
            undone.rollback()
            unsaved.close()
            fresh.commit()
            os.remove("fresh")
            return rows
    """)


WRITERS = """
    import csv, io, os, pickle, shutil, tempfile
    NAMES, text = ["rows", "pickled", "raw", "moved", "copied"], io.StringIO()
    table = csv.DictWriter(text, ["secret"], extrasaction="ignore")
    for name in NAMES:
        open(name, "w").close()
    def load():
        return [text.getvalue(), [open(name, "rb").read() for name in NAMES]]
    def save(event):
        secret = event["secret"]
        text.truncate(0)
        table.writerow(event)  # leak
        with open("rows", "w") as file:
            csv.writer(file).writerow([secret])  # leak
        with open("pickled", "wb") as file:
            pickle.dump([secret], file)  # leak
        os.write(os.open("raw", os.O_WRONLY | os.O_TRUNC), secret.encode())  # leak
        descriptor, name = tempfile.mkstemp(dir=".")
        with os.fdopen(descriptor, "w") as file:
            file.write(secret)  # leak
        os.replace(name, "moved")
        shutil.copy("moved", "copied")  # leak
    def handler(event):
        return {}
"""


def test_ways_to_write_a_file():
    findings = check(WRITERS.format("[load(), save(event)]"))
    places = {finding.place.rpartition("/")[2] for finding in findings}
    assert places == {"a StringIO object", "rows", "pickled", "raw", "moved", "copied"}
    check(WRITERS.format("[save(event), load()]").replace("# leak", ""))


def test_an_open_for_append_is_a_write():
    check("""
        for name in "kept", "unread":
            open(name, "w").close()
        def handler(event):
            open("unread", "ab").close()
            with open("kept", "ab") as file:  # state
                file.raw.truncate(event["n"])
            return open("kept").read()
    """)


@pytest.mark.parametrize(
    ("table", "then"),
    [
        ("temp table", "base.execute('insert into s values (1)'); base.execute('delete from s')"),
        ("table", "base.executescript('begin; insert into s values (1)'); base.rollback()"),
        ("table", "base.execute('insert or rollback into s values (1)'); base.commit()"),
    ],
)
def test_what_only_looks_like_tidying_a_database(table, then):
    source = """
        import sqlite3
        base = sqlite3.connect(":memory:")
        base.executescript("create {0} t (x); create table s (x)")
        def handler(event):
            old = base.execute("select * from t").fetchall()
            base.execute("insert into t values (?)", [event["secret"]])  # leak
            {1}
            return old
    """
    check(source.format(table, then))


def test_a_file_that_stays_open_and_a_proxy_that_is_no_iterator():
    check("""
        import collections, weakref
        file, table = open("kept", "w+"), collections.UserDict()
        proxy = weakref.proxy(table)
        def handler(event):
            file.seek(0)
            old = file.read()
            file.write(event["secret"])  # leak
            return [old, len(proxy)]
    """)


def test_removing_from_a_long_list():
    check("""
        seats = list(range(1000))
        def handler(event):
            local, first = list(range(1000)), seats[0]
            while local:
                del local[0]
            del seats[0]  # state
            return first
    """)
