"""Native code that cannot be loaded in its zygote is named, with the remedy."""

import subprocess

import pytest
from testkit.apps import write
from wallet._artifacts.archive import File, Link
from wallet._build import libraries, rootfs, runtimes

SITE = "var/lang/lib/python3.13/site-packages"


def elf(folder, *needed, soname=None):
    """A shared object that links to the libraries `needed`."""

    def link(name, *options):
        command = ["gcc", "-shared", "-nostdlib", "-xc", "/dev/null", "-xnone", "-o", name]
        subprocess.run([*command, "-Wl,--no-as-needed", *options], cwd=folder, check=True)
        return name

    stubs = [link(f"stub-{name}", f"-Wl,-soname,{name}") for name in needed]
    return (folder / link("out", *stubs, *[f"-Wl,-soname,{soname}"] * bool(soname))).read_bytes()


@pytest.fixture
def notes(tmp_path, capsys):
    def notes(zygote, own=None, runtime="python3.13"):
        libraries.record(zygote, tmp_path)
        folder = write(tmp_path / "function", own or {})
        files = {name: folder / name for name in own or {}}
        if "bootstrap" in files:
            files["bootstrap"].chmod(0o755)
        chosen = runtimes.OFFERED[runtime]
        libraries.note_unloadable("f", files, tmp_path / "zygote.img", chosen, rootfs.SUITE)
        return capsys.readouterr().err

    return notes


def test_a_missing_library_is_named_with_its_package(tmp_path, notes):
    needed = ("libGL.so.1", "libX11.so.6", "libglib-2.0.so.0", "libgthread-2.0.so.0", "libodd.so.7")
    said = notes({f"{SITE}/cv2/cv2.abi3.so": File(elf(tmp_path, *needed))})
    assert "the zygote of f lacks libGL.so.1 (for cv2/cv2.abi3.so)" in said
    assert '`debian = ["libgl1", "libglib2.0-0", "libx11-6"]`' in said
    assert said.endswith("no package of Debian bookworm with libodd.so.7\n")


def test_an_addon_and_a_bootstrap_are_checked_too(tmp_path, notes):
    user = elf(tmp_path, "libgomp.so.1")
    assert "(for a/a.node)" in notes({"node_modules/a/a.node": File(user)}, {}, "nodejs24")
    assert '(for bootstrap). Unless they are optional, add `debian = ["libgomp1"]`' in notes(
        {}, {"bootstrap": user}, "provided"
    )


def test_what_is_supplied_or_never_loaded_is_not_named(tmp_path, notes):
    zygote = {
        f"{SITE}/a.so": File(elf(tmp_path, "libone.so.1", "libtwo.so.2", "libthree.so.3")),
        f"{SITE}/a.libs/renamed.so": File(elf(tmp_path, soname="libthree.so.3")),
        f"{SITE}/musl.so": File(elf(tmp_path, "libc.musl-x86_64.so.1", "libfour.so.4")),
        f"{SITE}/cut.so": File(elf(tmp_path, "libfour.so.4")[:100]),
        "usr/lib/x86_64-linux-gnu/libone.so.1": Link("libone.so.1.0"),
    }
    assert notes(zygote, {"lib/libtwo.so.2": b""}) == ""


def test_a_module_for_another_platform_or_python_is_named(tmp_path, notes):
    ours = elf(tmp_path)
    arm = ours[:18] + b"\xb7" + ours[19:]
    foreign = {"a.cpython-39-x86_64-linux-gnu.so": ours, "b/b.abi3.so": arm}
    foreign |= {"c.cp313-win_amd64.pyd": b"MZ", "d.cpython-313-darwin.so": b"\xcf\xfa\xed\xfe"}
    fitting = {"e.cpython-313-x86_64-linux-gnu.so": ours, "e.cpython-39-darwin.so": b""}
    said = notes({}, foreign | fitting)
    assert (
        f"not for python3.13 on x86-64 Linux, and so cannot be loaded: {', '.join(foreign)}."
        in said
    )
    assert "mac/a.node" in notes({}, {"mac/a.node": arm}, "nodejs24")
    assert notes({}, {"mac/a.node": arm, "linux/a.node": ours}, "nodejs24") == ""
