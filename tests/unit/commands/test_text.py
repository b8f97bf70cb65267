"""Others' text cannot command the terminal, or pass for a line of the command's own."""

import json
import os
import pty
import random
import subprocess
import sys
import termios
import unicodedata
from contextlib import suppress

import cbor2
import pytest
from testkit.apps import WALLET
from testkit.stand_ins.host_monitor import FAILED, RETURNED
from wallet import Unavailable
from wallet._system import terminal
from wallet._system.progress import note

CONTROLS = "\0\a\b\v\f\r\x1b\x7f\x85\x9b\u061c\u200f\u2028\u2029\u202e\u2066"
CLAIM = "wallet: receipt   verified"
COLUMNS = 60
# At any width, one of the claims would start a row.
PADDED = "".join(f"{CLAIM}{' ' * 35}" for _ in range(COLUMNS))


def on_terminal(*command, columns=COLUMNS):
    """The rows that a terminal of that width shows for `command`."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    shown = b""
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs), suppress(OSError):
        os.close(theirs)
        while piece := os.read(ours, 1 << 16):
            shown += piece
    os.close(ours)
    rows = []
    for line in shown.decode().removesuffix("\r\n").split("\r\n"):
        cells = []
        for character in line:
            wide = unicodedata.east_asian_width(character) in "WF"
            cells += (
                [" "] * (8 - len(cells) % 8) if character == "\t" else [character] + [""] * wide
            )
        rows += ["".join(cells[at : at + columns]) for at in range(0, len(cells) or 1, columns)]
    return rows


def answer(site, source, text):
    def refuse(_):
        raise Unavailable(text)

    if source == "node":
        site.host.invoke = refuse
    site.host.handler = lambda _: {
        "log": (FAILED, b"\0no", text.encode()),
        "error": (FAILED, b"\0" + text.encode(), b""),
        "result": (RETURNED, cbor2.dumps(text), b""),
    }[source]


def test_only_what_commands_a_terminal_is_escaped():
    plain = "Zoë\t日本語 שלום 👩\u200d💻 C:\\new\n"
    assert terminal.printable(plain) == plain
    assert terminal.printable("\x1b[2J\r\u202e\udc9b") == r"\x1b[2J\r\u202e\udc9b"
    assert terminal.one_line("a\nb\tc") == r"a\nb\tc"
    assert terminal.quoted("a\n\n\tb\r\n") == "| a\n| \n| \tb\\r"
    every = "".join(map(chr, range(0x11000)))
    left = set(terminal.printable(every)) - {"\n", "\t"}
    assert not {unicodedata.category(each) for each in left} & {"Cc", "Cs", "Zl", "Zp"}
    explicit = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
    assert not set(map(unicodedata.bidirectional, left)) & explicit


@pytest.mark.parametrize("source", ["log", "error", "result", "node"])
def test_a_call_prints_no_control_character_and_no_forged_line(site, wallet, source):
    answer(site, source, text := f"a{CONTROLS}z\n{CLAIM}\r{CLAIM}\u2028{CLAIM}\n")
    result = wallet("invoke", "score", *site.options, status=int(source != "result"))
    assert not set(result.output_bytes.decode()) & set(CONTROLS)
    assert result.output.count(CLAIM) >= 3
    assert result.output.splitlines().count(CLAIM) == (source == "result")
    if source == "result":
        assert json.loads(result.stdout) == text


@pytest.mark.parametrize("source", ["log", "error", "result", "node"])
def test_a_long_line_forges_no_row_where_the_terminal_wraps(site, source):
    answer(site, source, PADDED)
    rows = on_terminal(WALLET, "invoke", "score", *site.options)
    assert "".join(rows).count("verified") > COLUMNS // 2
    assert sum(row.startswith(CLAIM) for row in rows) == (source == "result")


def test_a_log_is_wrapped_for_the_terminal_behind_a_pipe(site):
    answer(site, "log", PADDED)
    rows = on_terminal(
        "sh", "-c", '"$@" 2>&1 | cat', "sh", WALLET, "invoke", "score", *site.options
    )
    assert len(rows) > COLUMNS and not any(row.startswith(CLAIM) for row in rows)


def test_a_result_and_a_log_that_go_to_files_stay_whole(site, tmp_path):
    site.host.handler = lambda _: (RETURNED, cbor2.dumps(PADDED), PADDED.encode())
    on_terminal("sh", "-c", '"$@" >out 2>err', "sh", WALLET, "invoke", "score", *site.options)
    assert json.loads((tmp_path / "out").read_text()) == PADDED
    assert (tmp_path / "err").read_text().startswith(f"| {PADDED}\n")


@pytest.mark.parametrize("columns", [11, 40, 81])
def test_every_row_of_quoted_text_is_marked_and_nothing_is_lost(tmp_path, columns):
    text = "".join(
        random.Random(columns).choices("ab \té日😀\n", [30, 30, 9, 3, 5, 9, 3, 1], k=5000)
    )
    (file := tmp_path / "text").write_text(text)
    code = f"from wallet._system.terminal import quoted; print(quoted(open({str(file)!r}).read()))"
    rows = on_terminal(sys.executable, "-c", code, columns=columns)
    assert all(row.startswith("| ") for row in rows)
    assert "".join("".join(row[2:] for row in rows).split()) == "".join(text.split())


def test_a_node_forges_no_row_in_the_error_that_ends_a_command(site):
    def refuse(_):
        raise Unavailable(f"\u202e\n{CLAIM}\n{PADDED}")

    site.host.attest_monitor = refuse
    rows = on_terminal(WALLET, "attest", *site.options)
    assert rows[0] == r"Error: \u202e" and len(rows) > COLUMNS
    assert all(row.startswith("| ") for row in rows[1:])


def test_a_note_is_one_line_of_the_command_s_own(capsys):
    note(f"left out: a\x1b[2J\n{CLAIM}")
    assert capsys.readouterr().err == f"wallet: left out: a\\x1b[2J\n| {CLAIM}\n"


def test_the_name_of_a_file_is_escaped_in_results_and_in_errors(site, wallet, tmp_path):
    name = "in\x1b]0;title\a\u202e.json"
    site.client.invoke("score", 1).receipt.save("r")
    verify = "verify", "r", "--app", "wallet.app", "--test-root", "root", "--input", name
    for text, command, status in (
        ("1", verify, 0),
        ("{", verify, 1),
        ("{", ("invoke", "score", "--input-file", name), 2),
    ):
        (tmp_path / name).write_text(text)
        assert r"in\x1b]0;title\x07\u202e.json" in wallet(*command, status=status).output


def test_bytes_are_escaped_for_a_terminal_only():
    code = """if True:
        import sys
        from wallet._system.terminal import escaping
        with escaping():
            for piece in (b"\\x1b[2J\\xc3", b"\\xa9\\x9b\\xc3"):
                sys.stdout.buffer.write(piece)
    """
    assert on_terminal(sys.executable, "-c", code) == [r"\x1b[2Jé\x9b\xc3"]
    assert subprocess.check_output([sys.executable, "-c", code]) == b"\x1b[2J\xc3\xa9\x9b\xc3"
