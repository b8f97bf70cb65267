"""Helpers for the tests that write functions, build them and run the `wallet` command."""

import os
import stat
import struct
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from pathlib import Path
from textwrap import dedent

WALLET = str(Path(sys.executable).with_name("wallet"))
ECHO = "def handler(event):\n    return event\n"


def write(folder, files):
    """Make `files`, a dict from path to text or bytes, under `folder`, and return that."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        data = content if isinstance(content, bytes) else dedent(content).encode()
        (folder / name).write_bytes(data)
    return folder


def wallet(*arguments, status=0, **options):
    """Run the command, which must end with `status` and no traceback of its own."""
    done = subprocess.run([WALLET, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    assert "pylib/wallet" not in done.stderr
    return done


@contextmanager
def foreground(command, **options):
    """A `--foreground` command in a process group of its own, and the URL that it has printed."""
    options |= {"stdout": subprocess.PIPE, "text": True, "process_group": 0}
    with subprocess.Popen(command, **options) as service:
        try:
            yield service, service.stdout.readline().strip()
        finally:
            service.kill()


def write_wheel(folder, name, version="1.0", source="", requires=(), tag="py3-none-any"):
    """A wheel with the one module `name`."""
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = {
        f"{name}.py": source,
        f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {r}\n" for r in requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD"))
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-{version}-{tag}.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(zipfile.ZipInfo(path), text)


def read_archive(archive):
    """Path to (mode, data) for all but folders, read as abi/src/image.rs says and checked."""
    magic, version, count = struct.unpack_from("<8sII", archive)
    assert (magic, version) == (b"WALLETAR", 1)
    entries = list(struct.iter_unpack("<IIIIQQ", archive[16 : 16 + 32 * count]))
    names = [archive[entry[0] : entry[0] + entry[1]] for entry in entries]
    found = {}

    def visit(index, path):
        _, _, mode, _, start, size = entries[index]
        if stat.S_ISDIR(mode):
            assert names[start : start + size] == sorted(set(names[start : start + size]))
            for child in range(start, start + size):
                assert entries[child][3] == index
                visit(child, os.path.join(path, os.fsdecode(names[child])))
            return
        found[path] = (mode, data := archive[start : start + size])
        assert len(data) == size
        if size >= 16 << 10 or data.startswith(b"\x7fELF"):
            assert start % 4096 == 0
            assert archive[start + size : start + size + -size % 4096] == bytes(-size % 4096)

    assert entries[0][3] == 0
    visit(0, "")
    return found
