"""Which folders count as having a `bootstrap`, and what is refused before it can run."""

import pytest
from testkit.apps import ECHO, write
from testkit.functions.bootstraps import bootstrap
from testkit.functions.host_harness import serve
from wallet import WalletError
from wallet._build import project
from wallet._provider import builder

ARM64 = b"\x7fELF\x02\x01\x01" + bytes(9) + b"\x02\x00\xb7\x00"


def runtime(folder, files, settings=None):
    config = {} if settings is None else {"wallet.toml": f"version = 1\n[functions.f]\n{settings}"}
    return project.load(write(folder, files | config)).functions[0].runtime.language


@pytest.mark.parametrize(
    ("files", "settings", "language"),
    [
        ({}, None, "provided"),
        ({}, 'handler = "hello.handler"', "provided"),
        ({"function.py": ECHO}, None, "python"),
        ({"app.py": ECHO}, 'handler = "app.handler"', "python"),
        ({"function.py": ECHO}, 'runtime = "provided"', "provided"),
        ({"function.py": ECHO}, 'runtime = "provided.al2"', "provided"),
        ({"app.py": ECHO}, 'handler = "app.handler"\nruntime = "provided.al2023"', "provided"),
    ],
)
def test_a_module_comes_first_unless_the_runtime_is_named(tmp_path, files, settings, language):
    assert runtime(tmp_path, {"bootstrap": bootstrap(), **files}, settings) == language


def test_programs_run_without_their_executable_bit(build, tmp_path):
    files = {"bin/real": bootstrap().replace("/bin/sh", "/usr/bin/bash")}
    assert serve(build("#!/bin/sh\nexec bin/real\n", files=files), 1)[0] == [1]


def test_a_bootstrap_may_be_named_alone(tmp_path):
    built = builder.build(write(tmp_path, {"bootstrap": bootstrap()}) / "bootstrap")
    assert serve(built.functions["bootstrap"], 1)[0] == [1]


def test_crlf_is_left_to_an_interpreter_that_takes_it(build):
    script = b'#!/usr/bin/awk -f\r\nBEGIN { system("./real") }'
    assert serve(build(script, files={"real": bootstrap()}), 1)[0] == [1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ARM64, "is a program for arm64. Build it for x86-64 Linux$"),
        (b"\xcf\xfa\xed\xfe\x0c\0\0\x01", "is a program for macOS"),
        (b"MZ\x90\0", "is a program for Windows"),
        (b"#!/bin/sh\r\necho\r\n", "Windows line ends"),
        (b"#!/bin/sh\recho\r", "has carriage returns"),
        (b"#!/usr/bin/env bash\necho\r\n", "Windows line ends"),
        (b"\xef\xbb\xbf#!/bin/sh\n", "without a byte order mark"),
        (b"echo\n", "very first bytes are a line such as"),
        (b"", "is neither"),
    ],
)
def test_a_bootstrap_that_cannot_run_is_refused(build, content, message):
    with pytest.raises(WalletError, match=message):
        build(content)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "has no file named bootstrap"),
        ({"Cargo.toml": ""}, "Run `cargo build --release --target x86_64-unknown-linux-musl`"),
        ({"main.go": "", "bootstrap": ARM64}, "delete it and Wallet runs `GOOS=linux GOARCH=amd64"),
    ],
)
def test_a_missing_bootstrap_comes_with_the_command_that_makes_it(build, files, message):
    with pytest.raises(WalletError, match=message):
        build(None, 'runtime = "provided"', files)


@pytest.mark.parametrize(
    "setting",
    [
        "storage = true",
        'preload = ["json"]',
        'requirements = "bootstrap"',
        "processes = 1",
        'snapshot_safe = ["main.go:3"]',
        "warmup = {}",
    ],
)
def test_a_setting_that_cannot_work_is_refused_by_name(build, setting):
    with pytest.raises(WalletError, match=f"{setting.split()[0]}.*bootstrap"):
        build(bootstrap(), setting)
