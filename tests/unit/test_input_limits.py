"""Input that is too deep, too long or too many is refused quickly, by its cause."""

import os
import random
import re
import resource
import subprocess
import sys
import time

import cbor2
import pytest
from testkit.apps import ECHO, wallet, write
from wallet import WalletError
from wallet._build import function
from wallet._build.config import Config
from wallet._cli import json_values
from wallet._formats import values

HEAD = "version = 1\n[functions.f]\n"
CAP = 2 << 30


def capped(size=CAP):
    return lambda: resource.setrlimit(resource.RLIMIT_AS, (size, size))


def config(tmp_path, text):
    return Config(write(tmp_path, {"wallet.toml": text.encode()}) / "wallet.toml")


def dotted(parts, part="a"):
    return ".".join([part] * parts)


TOML = {
    "key": (f"warmup.{dotted(2000)} = 1", "a key has over 32 dotted parts"),
    "long key": (f"{dotted(20_000)} = 1", "a key has over 32 dotted parts"),
    "quoted key": (dotted(2000, ' "a.b" ') + "= 1", "a key has over 32 dotted parts"),
    "table": (f"[{dotted(2000)}]", "a key has over 32 dotted parts"),
    "inline key": (f"memory = {{ {dotted(2000)} = 1 }}", "a key has over 32 dotted parts"),
    "lists": ("warmup = " + "[" * 250 + "]" * 250, "over 200 deep"),
    "tables": ("warmup = " + "{a=" * 250 + "1" + "}" * 250, "over 200 deep"),
    "endless": ("warmup = " + "[" * 500_000, "over 200 deep"),
    "both": ("memory = " + f"{{{dotted(30)}=" * 100 + "1" + "}" * 100, "over 200 deep"),
    "by one": ("warmup.a = " + "[" * 200 + "1" + "]" * 200, "200 deep"),
    "number": ("warmup = 0x" + "f" * 5000, "over 1,000 characters"),
    "quotes": ('path = "' + '\\"' * 300_000, "not TOML"),
}


@pytest.mark.parametrize("case", TOML)
def test_toml_past_a_limit_is_refused_with_its_line(tmp_path, case):
    line, problem = TOML[case]
    with pytest.raises(WalletError, match=f"wallet.toml, line 3: .*{re.escape(problem)}") as caught:
        config(tmp_path, HEAD + line)
    assert len(str(caught.value)) < 500


def test_toml_at_the_limits_is_read_and_text_counts_for_nothing(tmp_path):
    event = config(tmp_path, HEAD + "warmup = " + "[" * 200 + "1" + "]" * 200).functions["f"].warmup
    assert cbor2.dumps(event) == b"\x81" * 200 + b"\x01"
    text = dotted(2000) + "[{" * 300 + "x" * 2000
    quoted = [f'"\\"{text}"', f"'{text}\\'", f'"""\n{text}\\"""\n"""""', f"'''\n{text}'''''"]
    toml = f"{HEAD}# {text}\nwarmup.{dotted(31)} = [{', '.join(quoted)}]\ntimeout = 0\n"
    with pytest.raises(WalletError, match=r"line 8: functions\.f\.timeout"):
        config(tmp_path, toml)


def test_a_mistake_among_long_values_is_placed_quickly(tmp_path):
    long = "warmup = [\n" + "1,\n" * 10_000 + "]\n"
    started = time.process_time()
    with pytest.raises(WalletError, match=r"line 10006: functions\.g\.exclude"):
        config(tmp_path, f"{HEAD}{long}[functions.g]\n{long.replace('warmup', 'exclude')}")
    assert time.process_time() - started < 3


@pytest.mark.parametrize(
    "event",
    [
        "e = 0\nfor _ in range(40): e = [e, e]",
        "e = 0\nfor _ in range(199): e = {'a': e, 'b': e}",
        "e = ()\nfor _ in range(40): e = (e, e)",
        "e = ['x' * 10**6] * 10**6",
        "e = dict.fromkeys(range(10**5), bytes(10**6))",
        "e = [1 << 10**7] * 10**5",
    ],
)
def test_an_event_that_repeats_its_parts_past_the_limit_is_an_error_not_an_abort(event):
    program = f"from wallet._formats import values\n{event}\nvalues.encode(e, 'event')"
    options = {"capture_output": True, "text": True, "preexec_fn": capped(1 << 30), "timeout": 60}
    done = subprocess.run([sys.executable, "-c", program], **options)
    assert done.stderr.endswith("WalletError: the event takes over 256 MiB, the limit of any\n")


def test_the_limit_of_an_event_is_exact_however_its_parts_are_shared(monkeypatch):
    dice = random.Random(1)
    for _ in range(200):
        pool = [None, 0.5, 7, "", "é" * 30, b"abc", bytearray(300), 1 << 99]
        for _ in range(8):
            items = dice.choices(pool, k=dice.randrange(4))
            pool.append(dice.choice([items, tuple(items), dict(enumerate(items))]))
        expected = cbor2.dumps(pool)
        monkeypatch.setattr(values, "MAX_BODY", len(expected))
        assert b"".join(values.encode(pool, "event")) == expected
        monkeypatch.setattr(values, "MAX_BODY", len(expected) - 1)
        with pytest.raises(WalletError, match="takes over"):
            values.encode(pool, "event")


@pytest.mark.parametrize(
    ("start", "item", "end", "cap", "problem"),
    [
        ('"', "x", '"', CAP, "takes over 256 MiB"),
        ("[", "{},", "0]", CAP, "holds over 16,777,216 values"),
        ('["\N{GRINNING FACE}', "x", '"]', CAP, "does not fit in memory"),
    ],
    ids=["text", "objects", "wide text"],
)
def test_300_mb_of_events_are_refused_before_a_node_is_needed(
    tmp_path, start, item, end, cap, problem
):
    file = tmp_path / "event.json"
    with file.open("w", encoding="utf-8") as stream:
        stream.writelines([start, *[item * (10**6 // len(item))] * 300, end])
    try:
        arguments = ("invoke", "f", "--app", file, "--input-file", file)
        assert problem in wallet(*arguments, status=2, preexec_fn=capped(cap), timeout=60).stderr
    finally:
        file.unlink()


def test_a_file_of_events_over_the_limit_is_refused_in_little_memory(tmp_path):
    os.truncate(file := write(tmp_path, {"event.json": ""}) / "event.json", 1 << 40)
    arguments = ("invoke", "f", "--app", file, "--input-file", file)
    assert "limit of 512 MiB" in wallet(*arguments, status=2, preexec_fn=capped(400 << 20)).stderr


def test_values_are_counted_outside_of_text_only(monkeypatch):
    monkeypatch.setattr(json_values, "MAX_VALUES", 4)
    assert json_values.parse(r'["\\", ",,,\",[[[{{{ 1 2 3", 1]', "it") == [
        ["\\", ',,,",[[[{{{ 1 2 3', 1]
    ]
    for text in ("[1, 2, 3, 4, 5]", "1 2 3 4 5", '{"a": [[[[]]]]}'):
        with pytest.raises(WalletError, match="holds over 4 values"):
            json_values.parse(text, "it")


def test_files_and_folders_each_have_a_limit_of_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr(function, "MAX_FILES", 3)
    write(tmp_path, {"a/f.py": ECHO, "b/data": "", "c/data": "", ".env": ""})
    assert len(function.select(tmp_path).files) == 3
    (tmp_path / "d").mkdir()
    with pytest.raises(WalletError, match="limit of 3 folders"):
        function.select(tmp_path)
    with pytest.raises(WalletError, match="limit of 3 files"):
        function.select(write(tmp_path, {"a/more": ""}))
