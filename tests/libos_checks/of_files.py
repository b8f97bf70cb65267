"""Files, folders and locks."""

import fcntl
import io
import os
import shutil
import socket
import sqlite3
import stat
import tempfile
import zipfile
from pathlib import Path

from support import fails, fork, syscall, wait


def check_writing_seeking_and_truncating():
    with tempfile.TemporaryFile(buffering=0) as file:
        data = os.urandom(1000) * 300
        file.write(data)
        os.pwrite(file.fileno(), b"end", 400_000)
        file.truncate(299_999)
        file.truncate(400_003)
        assert file.tell() == 300_000
        file.seek(0)
        assert file.read() == data[:-1] + bytes(100_004)
        os.pwrite(file.fileno(), b"far", 300 << 20)
        assert os.pread(file.fileno(), 10, 0) == data[:10]
        assert os.pread(file.fileno(), 10, (300 << 20) - 1) == b"\0far"


def check_names_and_links():
    root = Path(tempfile.mkdtemp())
    (root / "a/b").mkdir(parents=True)
    (root / "link").symlink_to("a/b/file")
    (root / "link").write_text("through a dangling link")
    (root / "hard").hardlink_to(root / "a/b/file")
    (root / "loop").symlink_to("loop")
    assert (root / "hard").stat().st_nlink == 2
    with fails("ELOOP"):
        os.stat(root / "loop")
    with fails("ENOTEMPTY"):
        os.rmdir(root / "a")
    with fails("ENOTDIR"):
        os.stat(f"{root}/hard/")
    os.chdir(root / "a/b")
    (root / "a").rename(root / "c")
    assert os.getcwd() == f"{root}/c/b"
    shutil.copytree(root / "c", root / "d")
    assert Path("../../d/b/file").read_text() == "through a dangling link"
    assert sorted(os.listdir(root)) == ["c", "d", "hard", "link", "loop"]
    shutil.rmtree(root)
    assert not root.exists()


def check_a_named_pipe():
    with tempfile.TemporaryDirectory() as folder:
        os.mkfifo(path := Path(folder, "fifo"))
        child = fork(lambda: path.write_bytes(b"x" * 200_000))
        assert stat.S_ISFIFO(path.stat().st_mode)
        assert path.read_bytes() == b"x" * 200_000
        assert wait(child) == 0


def check_locks_hold_between_processes():
    with tempfile.NamedTemporaryFile() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        fcntl.lockf(file, fcntl.LOCK_EX, 10)

        def contend():
            with open(file.name, "wb") as own:
                with fails("EAGAIN"):
                    fcntl.flock(own, fcntl.LOCK_SH | fcntl.LOCK_NB)
                with fails("EAGAIN"):
                    fcntl.lockf(own, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 9)
                fcntl.lockf(own, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 10)

        assert wait(fork(contend)) == 0


def check_sqlite_with_a_write_ahead_log():
    with tempfile.TemporaryDirectory() as folder:
        one, two = (sqlite3.connect(f"{folder}/db", isolation_level=None) for _ in range(2))
        assert one.execute("pragma journal_mode=wal").fetchone() == ("wal",)
        one.execute("create table t as select 42 as n")
        assert two.execute("select n from t").fetchall() == [(42,)]


def check_proc_and_dev():
    assert "python3" in os.readlink("/proc/self/exe")
    assert "sse2" in Path("/proc/cpuinfo").read_text().split()
    assert "libc.so.6" in Path("/proc/self/maps").read_text()
    assert Path("/proc/self/stat").read_text().split()[0] == str(os.getpid())
    assert len(Path("/proc/self/stat").read_text().split()) == 52
    reader, writer = os.pipe()
    Path(f"/dev/fd/{writer}").write_bytes(b"hello")
    assert os.read(reader, 9) == b"hello"
    assert str(reader) in os.listdir("/proc/self/fd")
    with open("/dev/urandom", "rb", buffering=0) as random:
        assert random.read(16) != random.read(16)


def check_bad_pointers_give_efault():
    reader, writer = os.pipe()
    os.write(writer, b"kept")
    for address in (1, 1 << 39, (1 << 47) - 2, 1 << 63, -2):
        assert syscall(0, reader, address, 4) == "EFAULT"  # read
        assert syscall(1, writer, address, 4) == "EFAULT"  # write
        assert syscall(2, address, 0) == "EFAULT"  # open
        assert syscall(228, 0, address) == "EFAULT"  # clock_gettime
    assert os.read(reader, 9) == b"kept"


def check_splice_loses_nothing_when_a_pipe_is_full():
    (reader, writer), (ours, theirs) = os.pipe(), socket.socketpair()
    data = os.urandom(100_000)
    with tempfile.TemporaryFile(buffering=0) as source, tempfile.TemporaryFile() as copy:
        source.write(data)
        first = os.splice(source.fileno(), writer, len(data), offset_src=0)
        with fails("EAGAIN"):
            os.splice(source.fileno(), writer, 1, offset_src=first, flags=os.SPLICE_F_NONBLOCK)
        assert os.splice(reader, copy.fileno(), len(data)) == first == 65536
        theirs.sendall(data[first:])
        theirs.close()
        while count := os.splice(ours.fileno(), writer, len(data)):
            assert os.splice(reader, copy.fileno(), count) == count
        assert os.pread(copy.fileno(), 200_000, 0) == data
        with fails("EINVAL"):
            os.splice(source.fileno(), copy.fileno(), 1)


def check_any_file_fits_in_a_zip_file():
    with zipfile.ZipFile(io.BytesIO(), "w") as archive:
        archive.write(__file__, "own")
        assert archive.read("own") == Path(__file__).read_bytes()
