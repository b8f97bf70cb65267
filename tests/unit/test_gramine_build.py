"""Finding, pinning and configuring Gramine. None of this runs it, so made-up files stand for it."""

import json
import tomllib

import pytest
from click.testing import CliRunner
from testkit.apps import ECHO, write
from wallet import WalletError
from wallet._artifacts.archive import File, Link
from wallet._build import gramine, gramine_install, gramine_manifest
from wallet._cli import main
from wallet._provider.builder import build

SCRIPT = 'HOST_PAL_PATH={}/direct\necho "Gramine {} (abc)"\n'


@pytest.fixture
def absent(monkeypatch):
    monkeypatch.delenv("WALLET_GRAMINE", raising=False)
    monkeypatch.setattr(gramine_install, "PROGRAM", "gramine-direct-absent")


@pytest.fixture
def made_up(tmp_path, monkeypatch):
    folder = tmp_path / "gramine"
    files = {"direct/libpal.so": "PAL", "libsysdb.so": "LibOS"}
    write(folder, files | {"gramine-direct": SCRIPT.format(folder, "1.9")})
    monkeypatch.setenv("WALLET_GRAMINE", str(folder / "gramine-direct"))
    return folder


def app(folder, settings=""):
    toml = f'version = 1\n[functions.f]\nlibos = "gramine"\n{settings}'
    return write(folder / "app", {"function.py": ECHO, "wallet.toml": toml})


def test_without_gramine_each_command_says_how_to_get_it(absent, tmp_path):
    with pytest.raises(WalletError, match=r"line 3: .*not installed\. Install Gramine 1\.9 \(http"):
        build(app(tmp_path))
    lone = tmp_path / "app/function.py"
    for words in (f"run {lone} --libos gramine", "sebs 110 --libos gramine", "bench gramine"):
        done = CliRunner().invoke(main, words.split())
        assert done.exit_code == 1 and "WALLET_GRAMINE" in done.stderr
    assert "Gramine   ok   not installed" in CliRunner().invoke(main, ["doctor"]).stdout


def test_it_is_found_on_the_path_or_by_the_variable(made_up, monkeypatch):
    assert f"Gramine   ok   1.9 in {made_up}" in CliRunner().invoke(main, ["doctor"]).stdout
    monkeypatch.delenv("WALLET_GRAMINE")
    monkeypatch.setenv("PATH", str(made_up))
    (made_up / "gramine-direct").chmod(0o755)
    assert gramine_install.find().folder == made_up


@pytest.mark.parametrize(
    ("script", "problem"),
    [
        (SCRIPT.format("/opt/gramine", "1.8"), "is of Gramine 1.8"),
        (SCRIPT.format("/opt/gramine", "1.90"), "is of Gramine 1.90"),
        (SCRIPT.format("/no/such", "1.9"), "/no/such/direct/libpal.so: No such file"),
        (b"\x7fELF\xff", "is not Gramine's gramine-direct"),
    ],
)
def test_another_program_or_version_is_refused(made_up, script, problem):
    write(made_up, {"gramine-direct": script})
    with pytest.raises(WalletError, match=problem):
        gramine_install.find()


def test_its_files_are_measured_and_pinned(made_up, tmp_path):
    folder = app(tmp_path)
    first = build(folder, lock=True).functions["f"].zygote.measurement
    pinned = (folder / "wallet.lock").read_text()
    assert json.loads(pinned)["gramine"].keys() == {"direct/libpal.so", "libsysdb.so"}

    write(made_up, {"libsysdb.so": "another"})
    with pytest.raises(WalletError, match=r"differs in libsysdb\.so .* --update-debian"):
        build(folder, lock=True)
    assert (folder / "wallet.lock").read_text() == pinned
    assert build(folder, lock=True, update="debian").functions["f"].zygote.measurement != first
    build(folder)


@pytest.mark.parametrize(
    "entry", ["[]", '{"a": 1}', '{"a": "b"}', '{"\\u001b": "%s"}' % ("0" * 64)]
)
def test_a_damaged_pin_is_refused(made_up, tmp_path, entry):
    lock = f'{{"version": 1, "gramine": {entry}, "zygotes": {{}}}}'
    with pytest.raises(WalletError, match=r"cannot use .*wallet\.lock"):
        build(write(app(tmp_path), {"wallet.lock": lock}))


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ('loader.env.KEY = "private"', "public: use the function's `env`"),
        ('fs.insecure__keys.default = "private"', "which is public"),
        ("sgx.debug = true", "not an SGX enclave"),
        ('sys.debug__mock_syscalls = [{ name = "getrandom", return = 9 }]', "the same numbers"),
        ('libos.entrypoint = "/bin/sh"', "may set only"),
        ('"sys.stack.size" = "1M"', "may set only"),
        ("a.b.c.d.e.f.g = 1", "may set only"),
        ('fs.mounts = [{ type = "tmpfs", path = "/dev/urandom" }]', "must be a list"),
        ('fs.mounts = [{ type = "tmpfs", path = "/a/../dev" }]', "must be a list"),
        ('fs.mounts = [{ path = "/seed", uri = "dev:/dev/urandom" }]', "must be a list"),
        ('fs.mounts = { type = "tmpfs", path = "/a" }', "must be a list"),
        ("fs.mounts = [" + '{ type = "tmpfs", path = "/a" },' * 2 + "]", "paths differ"),
        ('sys.stack.size = "16MB"', "then K, M or G"),
        ("sys.stack.size = 1048576", "must be a size"),
        ('sys.stack.size = "257K"', "must be a size"),
        ('sys.brk.max_size = "65G"', "must be a size"),
        ("sys.fds.limit = true", "must be 32 to 900"),
        ("loader.log_level = []", "must be one of"),
    ],
)
def test_a_setting_that_would_break_a_guarantee_is_refused(made_up, tmp_path, setting, reason):
    with pytest.raises(WalletError, match=f"line 4: functions.f.gramine: .*{reason}") as raised:
        build(app(tmp_path, f"gramine.{setting}"))
    assert "private" not in str(raised.value)


def test_a_bootstrap_is_refused_with_the_reason(made_up, tmp_path):
    folder = write(app(tmp_path, 'runtime = "provided"'), {"bootstrap": "#!/bin/sh\n"})
    (folder / "bootstrap").chmod(0o755)
    with pytest.raises(WalletError, match=r"line 3: .* the same id in every request"):
        build(folder)


def test_settings_are_added_to_wallets_own():
    scratch = {"type": "tmpfs", "path": "/scratch"}
    added = gramine_manifest.check({"sys": {"stack": {"size": "2M"}}, "fs": {"mounts": [scratch]}})
    own = gramine_manifest.TRUSTLET_MOUNTS
    manifest = tomllib.loads(gramine_manifest.write(["/a", 'b "c"'], own, added).decode())
    assert manifest["sys"]["stack"]["size"] == "2M"
    assert manifest["fs"]["mounts"] == [*own, scratch]
    assert manifest["loader"]["argv"] == ["/a", 'b "c"']


def test_its_glibc_is_refused_a_zygote_without_an_index_of_libraries(tmp_path):
    installed = gramine_install.Installed(tmp_path, {"runtime/glibc/libc.so.6": ""})
    with pytest.raises(WalletError, match="--update-debian"):
        gramine.with_files({}, installed)


def test_a_glibc_whose_folder_a_mount_would_hide_is_refused():
    root = {"lib64": Link("lib"), "opt/a": File(b"")}
    for path in ("/tmp/gramine/libz.so", "/lib64/gramine/libz.so", "/opt/a/libz.so"):
        with pytest.raises(WalletError, match="another prefix"):
            gramine._link(root, path, "/lib/libz.so")
