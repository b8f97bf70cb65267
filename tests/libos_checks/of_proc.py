"""/proc and /sys, as monitoring and tuning libraries read them."""

import ctypes
import os
import pty
import re
import resource
import socket
import subprocess
import tempfile
import threading
import time
import uuid
from pathlib import Path

from support import fails, fork, libc, syscall, wait


def text(path):
    return Path(path).read_text()


def fields(path):
    """The values in a file of lines with a name and a colon, by that name."""
    lines = (line.partition(":") for line in text(path).splitlines())
    return {name.strip(): value.split() for name, _, value in lines}


def stat(task):
    """The fields of a task's stat, by their numbers in proc(5)."""
    start, _, rest = text(f"/proc/{task}/stat").rpartition(") ")
    return [None, *start.split(" ("), *rest.split()]


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def check_the_usual_files_can_be_read():
    names = """cmdline diskstats filesystems loadavg mounts net/dev net/route partitions swaps
        version vmstat self/auxv self/cgroup self/mountinfo self/oom_score_adj self/smaps_rollup
        sys/fs/file-max sys/kernel/cap_last_cap sys/kernel/pid_max sys/kernel/threads-max
        sys/net/core/somaxconn sys/net/ipv4/ip_local_port_range sys/vm/max_map_count"""
    found = {name: Path("/proc", name).read_bytes() for name in names.split()}
    assert b"\npswpin " in found["vmstat"]
    assert re.search(rb"^\d+ \d+ \d+:\d+ \S+ /proc .* - proc ", found["self/mountinfo"], re.M)
    assert (6, 4096) in zip(*[iter(memoryview(found["self/auxv"]).cast("Q"))] * 2, strict=True)
    system = os.uname()
    assert text("/proc/sys/kernel/hostname") == f"{system.nodename}\n"
    assert text("/proc/sys/kernel/osrelease") == f"{system.release}\n"
    assert float(fields("/proc/cpuinfo")["cpu MHz"][0]) > 100
    for wrong in ("self/task/0", f"0{os.getpid()}", f"+{os.getpid()}", "self/fdinfo/999"):
        with fails("ENOENT"):
            os.stat(f"/proc/{wrong}")


def check_only_one_of_the_random_ids_changes():
    def read(name):
        return uuid.UUID(text(f"/proc/sys/kernel/random/{name}").strip())

    assert read("boot_id") == read("boot_id")
    assert len({read("uuid") for _ in range(9)}) == 9
    assert read("uuid").version == 4


def check_an_open_file_is_fresh_whenever_it_is_read_from_the_start():
    with open("/proc/self/comm", "rb", buffering=0) as file:
        for name in (b"first", b"second"):
            libc.prctl(15, name)
            file.seek(0)
            assert file.read(2) + file.read() == name + b"\n"


def check_a_child_is_described_until_it_is_reaped():
    command = ["cat", "-", "/dev/null"]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, env={"A": "1", "B": "2 3"})
    until(lambda: stat(child.pid)[2:5] == ["cat", "S", str(os.getpid())])
    assert text(f"/proc/{child.pid}/environ") == "A=1\0B=2 3\0"
    assert text(f"/proc/{child.pid}/cmdline").split("\0") == [*command, ""]
    assert os.stat(f"/proc/{child.pid}").st_uid == os.getuid()
    os.setpriority(os.PRIO_PROCESS, child.pid, 19)
    assert os.getpriority(os.PRIO_PROCESS, child.pid) == int(stat(child.pid)[19]) == 19
    assert syscall(251, 1, child.pid, 3 << 13) == 0  # ioprio_set
    assert (syscall(252, 1, child.pid), syscall(252, 1, 0) >> 13 == 3) == (3 << 13, False)
    child.stdin.close()
    until(lambda: stat(child.pid)[3] == "Z")
    assert (text(f"/proc/{child.pid}/comm"), text(f"/proc/{child.pid}/cmdline")) == ("cat\n", "")
    child.wait()
    assert not os.path.exists(f"/proc/{child.pid}")


def check_a_program_can_change_its_title():
    ctypes.memmove(int(stat("self")[48]), b"Z", 1)
    assert text("/proc/self/cmdline").startswith("Z")


def check_each_thread_has_a_folder():
    seen, release = [], threading.Event()

    def work():
        libc.prctl(15, b"worker")
        seen.append(os.readlink("/proc/thread-self"))
        release.wait()

    (thread := threading.Thread(target=work)).start()
    task = f"{os.getpid()}/task/{thread.native_id}"
    until(lambda: seen and stat(task)[3] == "S")
    assert seen == [task]
    assert set(os.listdir("/proc/self/task")) == {str(os.getpid()), str(thread.native_id)}
    assert stat(task)[1:3] == [str(thread.native_id), "worker"]
    status = fields(f"/proc/{task}/status")
    assert (status["Tgid"], status["Threads"]) == ([str(os.getpid())], ["2"])
    assert int(*status["voluntary_ctxt_switches"]) > 0
    assert stat("self")[3] == "R"
    assert os.path.samefile(f"/proc/{task}/../..", "/proc/self")
    release.set()


def check_descriptors_limits_and_transfers_are_told():
    before = fields("/proc/self/io")
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(bytes(12345))
        info = fields(f"/proc/self/fdinfo/{file.fileno()}")
    assert info["pos"] == ["12345"]
    assert int(*info["flags"], 8) & (os.O_CLOEXEC | 3) == os.O_CLOEXEC | os.O_RDWR
    assert int(*fields("/proc/self/io")["wchar"]) - int(*before["wchar"]) >= 12345
    resource.setrlimit(resource.RLIMIT_NOFILE, (77, 99))
    assert re.search(r"^Max open files +77 +99 +files", text("/proc/self/limits"), re.M)


def check_the_mappings_have_sizes():
    areas = re.findall(r"^(\w+)-(\w+) .*\nSize: +(\d+) kB", text("/proc/self/smaps"), re.M)
    assert len(areas) > 10
    assert all(int(end, 16) - int(start, 16) == int(size) << 10 for start, end, size in areas)


def check_devices_have_their_numbers():
    assert os.stat("/dev/null").st_rdev == os.makedev(1, 3)
    _master, slave = pty.openpty()

    def take():
        os.login_tty(slave)
        os._exit(int(stat("self")[7]) != os.fstat(0).st_rdev or int(stat("self")[8]) != os.getpid())

    assert wait(fork(take)) == 0


def check_sockets_are_listed():
    def row(table, one):
        inode = str(os.fstat(one.fileno()).st_ino)
        rows = (line.split() for line in text(f"/proc/net/{table}").splitlines())
        [found] = [row for row in rows if inode in row[6:10]]
        return found

    server = socket.create_server(("127.0.0.1", 0))
    place, sent = f"0100007F:{server.getsockname()[1]:04X}", fields("/proc/net/dev")["lo"][8]
    (client := socket.create_connection(server.getsockname())).sendall(bytes(5000))
    assert row("tcp", server)[1:4] == [place, "00000000:0000", "0A"]
    assert row("tcp", client)[2:4] == [place, "01"]
    assert int(fields("/proc/net/dev")["lo"][8]) >= int(sent) + 5000
    (udp := socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)).bind(("::", 0))
    assert row("udp6", udp)[1] == f"{0:032}:{udp.getsockname()[1]:04X}"
    (local := socket.socket(socket.AF_UNIX)).bind(f"\0check-{os.getpid()}")
    assert row("unix", local)[-1] == f"@check-{os.getpid()}"


def check_the_caches_add_up():
    caches = sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"))
    described = [{file.name: file.read_text().strip() for file in c.glob("[!pu]*")} for c in caches]
    assert [cache["type"] for cache in described[:3]] == ["Data", "Instruction", "Unified"]
    assert [cache["level"] for cache in described[:3]] == ["1", "1", "2"]
    for cache in described:
        ways, sets = int(cache["ways_of_associativity"]), int(cache["number_of_sets"])
        assert cache["size"] == f"{ways * sets * int(cache['coherency_line_size']) >> 10}K"
        assert cache["shared_cpu_list"].startswith("0")
