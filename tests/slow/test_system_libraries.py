"""Libraries that ask the system about itself, on the host harness and in each Python."""

import pytest
from testkit.functions.host_harness import serve
from wallet._provider.builder import build

AT_IMPORT = """
import subprocess
from ctypes.util import find_library

FOUND = [find_library(name) for name in ("ssl", "m", "gcc_s", "none-such")]
SAID = subprocess.check_output("[[ -d $(mktemp -d) ]] && echo {1..3}", shell=True, text=True)

def handler(event):
    return [*FOUND, SAID]
"""

PSUTIL = """
import os, socket, subprocess, sys, threading, time, warnings
import psutil

warnings.simplefilter("error")
ME = psutil.Process()
SYSTEM = '''boot_time cpu_count cpu_freq cpu_percent cpu_stats cpu_times cpu_times_percent
    disk_io_counters disk_partitions getloadavg net_connections net_if_addrs net_if_stats
    net_io_counters pids sensors_battery sensors_fans sensors_temperatures swap_memory users
    virtual_memory'''

def handler(event):
    system = {name: getattr(psutil, name)() for name in SYSTEM.split()}
    child = psutil.Popen(["sleep", "60"], env={"A": "b"})
    threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
    with socket.create_server(("127.0.0.1", 5000)), open("/tmp/open", "a"):
        idle = psutil.cpu_percent(0.3)
        own, other = (process.as_dict(ad_value="denied") for process in (ME, child))
    child.nice(5), child.ionice(psutil.IOPRIO_CLASS_IDLE), child.cpu_affinity([0])
    child.rlimit(psutil.RLIMIT_NOFILE, (9, 9)), child.suspend()
    time.sleep(0.05)
    seen = {
        "denied": [name for one in (own, other) for name in one if one[name] == "denied"],
        "idle": idle < 50,
        "interfaces": {name: (i.isup, i.mtu) for name, i in system["net_if_stats"].items()},
        "disks": [disk.mountpoint for disk in system["disk_partitions"]],
        "room": psutil.disk_usage("/tmp").free > 0,
        "own": [own["status"], own["username"], own["terminal"], len(own["threads"])],
        "open": [(file.path, file.mode) for file in own["open_files"] if "tmp" in file.path],
        "ports": [(one.laddr.port, one.status) for one in own["net_connections"]],
        "libc": any(area.path.endswith("libc.so.6") for area in own["memory_maps"]),
        "age": 0 <= time.time() - other["create_time"] < 60,
        "child": [other[name] for name in ("name", "status", "cmdline", "environ")],
        "changed": [child.nice(), child.ionice().ioclass, child.status()],
        "family": [ME.is_running(), ME.parent(), [one.pid for one in ME.children()] == [child.pid]],
        "all": len(list(psutil.process_iter(["name", "memory_full_info"]))),
    }
    child.kill()
    return seen | {"ended": int(child.wait(60))}
"""


def built(folder, source, settings=""):
    (folder / "function.py").write_text(source)
    (folder / "wallet.toml").write_text(f"version = 1\n[functions.f]\n{settings}\n")
    return build(folder).functions["f"]


@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13", "3.14"])
def test_helper_programs_at_import_leave_the_snapshot_whole(tmp_path, version):
    function = built(tmp_path, AT_IMPORT, f'runtime = "python{version}"')
    found = ["libssl.so.3", "libm.so.6", "libgcc_s.so.1", None, "1 2 3\n"]
    assert serve(function, None) == ([found], "")
    assert serve(function, None, options=["--trial"]) == ([{"notices": []}], "")


def test_every_call_of_psutil_answers(tmp_path):
    (tmp_path / "requirements.txt").write_text("psutil\n")
    results, log = serve(built(tmp_path, PSUTIL), None)
    assert log == ""
    assert results[0] == {
        "denied": [],
        "idle": True,
        "interfaces": {"lo": [True, 65536], "eth0": [True, 1500]},
        "disks": ["/", "/function"],
        "room": True,
        "own": ["running", "function", None, 2],
        "open": [["/tmp/open", "a"]],
        "ports": [[5000, "LISTEN"]],
        "libc": True,
        "age": True,
        "child": ["sleep", "sleeping", ["sleep", "60"], {"A": "b"}],
        "changed": [5, 3, "stopped"],
        "family": [True, None, True],
        "all": 2,
        "ended": -9,
    }
