"""`wallet leaks` on SeBS's Python functions, with their `test` inputs. It needs no VM."""

import shutil
from contextlib import nullcontext

import pytest
from wallet._build import lock, project
from wallet._lab.leaks import report, session
from wallet._lab.sebs import inputs, servers, suite
from wallet._lab.sebs.native import BUCKET, Native
from wallet._network import free_ports

# At the end of the function's import, this fills the store that `wallet leaks` gives it.
FILL = """
import nosql as _nosql, storage as _storage
for _key, _file in {files!r}.items():
    _storage.storage().upload({bucket!r}, _key, _file, unique_name=False)
for _item in {items!r}:
    _nosql.nosql().insert(*_item)
"""
# They need ffmpeg and PyTorch.
HEAVY = ("220.video-processing", "411.image-recognition")


@pytest.mark.parametrize("name", [name for name in suite.NAMES if name not in HEAVY])
def test_it_keeps_nothing_between_requests(name, tmp_path):
    benchmark = suite.benchmark(name)
    case = inputs.prepare(benchmark, "test", None, Native(benchmark, tmp_path))
    folder = shutil.copytree(benchmark.folder, tmp_path / "function")
    (tmp_path / "tmp").mkdir()
    # The functions write to fixed names in /tmp, where this machine's user may have files.
    source = (folder / "function.py").read_text().replace("'/tmp", f"'{tmp_path}/tmp")
    if case.files or case.items:
        files = {key: str(file) for key, file in case.files.items()}
        source += FILL.format(files=files, items=case.items, bucket=BUCKET)
    (folder / "function.py").write_text(source)

    (port,) = free_ports(1)
    (function,) = project.load(folder).functions
    events = [case.event_for(servers.ADDRESS, port)] * 2
    with servers.serving(name, port, case.download) if benchmark.needs_server else nullcontext():
        outcome = session.trace(function, lock.Lock(None, write=False, update=False), events, 400)
    assert not outcome.failures, outcome.failures[0]
    assert report.text(outcome) == "no findings in 2 requests"
