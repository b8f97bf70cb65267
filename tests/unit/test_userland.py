"""How a zygote's programs and libraries are set up. tests/libos_checks/of_programs.py uses them."""

from wallet._artifacts.archive import File, Link
from wallet._build import userland

PROGRAM, OTHER = File(b"one", executable=True), File(b"other", executable=True)


def test_packages_without_bash_or_ldconfig_keep_their_shell():
    root = userland.set_up({"bin/dash": PROGRAM, "bin/sh": Link("dash")})
    assert (root["bin"], root["usr/bin/sh"]) == (Link("usr/bin"), Link("dash"))
    assert root["usr/bin/dash"] == PROGRAM
    assert userland.LIBRARY_INDEX not in root


def test_no_program_is_lost_when_the_bin_folders_become_one():
    files = {
        "bin/a": PROGRAM,
        "usr/bin/a": Link("/bin/a"),
        "bin/b": Link("/usr/bin/b"),
        "usr/bin/b": OTHER,
        "sbin/c": Link("../lib/c"),
    }
    for order in (files, dict(reversed(files.items()))):
        root = userland.set_up(order)
        found = [root[path] for path in ("usr/bin/a", "usr/bin/b", "usr/sbin/c")]
        assert found == [PROGRAM, OTHER, Link("/lib/c")]
