"""The functions of SeBS, unmodified, with its inputs and a native run to check results against.

"SeBS: A Serverless Benchmark Suite for Function-as-a-Service Computing" describes the suite.
"""

import json
import math
import re
import runpy
import shutil
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from wallet._build import cpython, project, wheels
from wallet._build.cache import cached, content_key
from wallet._build.lock import Lock
from wallet._build.requirements import Requirements
from wallet._build.zygote import Recipe
from wallet._errors import WalletError
from wallet._tools import run

_WHEEL = wheels.Wheel(
    "serverless_benchmarks-1.2.0-py3-none-any.whl",
    "85f422747d20857eed1d6320980476824dc5db1a8102213826a6e94b329d8173",
)
SIZES = ("test", "small", "large")

# Plain Python, without the bootstrap: the event, then the folders to import from.
_NATIVE = """
import json, sys
sys.path[:0] = sys.argv[2:]
import function
print(json.dumps(function.handler(json.loads(sys.argv[1]))))
"""


def _same_result(found: Any, native: Any) -> bool:
    return bool(found["result"] == native["result"])


def _same_page(found: Any, native: Any) -> bool:
    """The page shows the time and unseeded random numbers."""
    pages = (re.sub(r"\d+(\.\d+)?", "0", each["result"]) for each in (found, native))
    return len(set(pages)) == 1


def _same_rank(found: Any, native: Any) -> bool:
    """igraph sums the ranks on several threads, so the last digits vary between native runs."""
    return math.isclose(found["result"], native["result"], rel_tol=1e-9)


_SUPPORTED: dict[str, tuple[Callable[[Any, Any], bool], str]] = {
    "010.sleep": (_same_result, "equal to the native result"),
    "110.dynamic-html": (_same_page, "equal to the native page, but for its time and numbers"),
    "501.graph-pagerank": (_same_rank, "equal to the native result, to 9 digits"),
    "502.graph-mst": (_same_result, "equal to the native result"),
    "503.graph-bfs": (_same_result, "equal to the native result"),
}
SUPPORTED = tuple(_SUPPORTED)
# What each of the others needs, and a trustlet does not have.
UNSUPPORTED = {
    "020.network-benchmark": "network and storage",
    "030.clock-synchronization": "network and storage",
    "040.server-reply": "network",
    "120.uploader": "network and storage",
    "130.crud-api": "storage",
    "210.thumbnailer": "storage",
    "220.video-processing": "storage",
    "311.compression": "storage",
    "411.image-recognition": "storage",
    "504.dna-visualisation": "storage",
}


@dataclass(frozen=True)
class Benchmark:
    """One SeBS function. `folder` is an app with just that function, as `wallet run` takes it."""

    name: str
    folder: Path

    def event(self, size: str) -> Any:
        """The input that SeBS generates for `size`."""
        generate = runpy.run_path(str(self.folder.with_name("input.py")))["generate_input"]
        return generate(None, size, None, [], [], None, None)

    def native(self, event: Any) -> Any:
        """The result on this machine, with the interpreter and the wheels of the zygote."""
        recipe = project.load(self.folder).functions[0].recipe
        pins = Lock(None, write=False, update=False).pins(recipe)
        python = cpython.install(pins.debian)
        roots = (wheels.install(python, wheel, recipe.requirements) for wheel in pins.wheels)
        folders = (self.folder, *(root / cpython.SITE_PACKAGES for root in roots))
        return json.loads(run(*python.command("-c", _NATIVE, json.dumps(event), *folders)))

    def check(self, found: Any, native: Any) -> str:
        """Say in what sense `found` is the `native` result, or raise if it is not."""
        same, words = _SUPPORTED[self.name]
        # As JSON, since that is how the native result came.
        found = json.loads(json.dumps(found))
        if not isinstance(found, dict) or found.keys() != native.keys() or not same(found, native):
            raise WalletError(f"{self.name} gave {found!r:.300}, but natively {native!r:.300}")
        return words


def full_name(name: str) -> str | None:
    """The function that `name` spells in full, by its number, or without it."""
    return next((n for n in (*SUPPORTED, *UNSUPPORTED) if name in (n, *n.split("."))), None)


def benchmark(name: str) -> Benchmark:
    """The function of that full name."""
    if name in UNSUPPORTED:
        raise WalletError(f"{name} is not supported yet: it needs {UNSUPPORTED[name]}")
    (source,) = _suite().glob(f"sebs/benchmarks/*/{name}")

    def lay_out(folder: Path) -> None:
        app = folder / "app"
        shutil.copytree(source / "python", app)
        shutil.copy(source / "input.py", folder)
        if (pinned := app / "requirements.txt.3.11").exists():
            pinned.replace(app / "requirements.txt")
        # SeBS's own limits are for native speed.
        (app / "wallet.toml").write_text(f'version = 1\n[functions."{name}"]\ntimeout = 3600\n')

    key = content_key(Path(__file__), name)
    return Benchmark(name, cached("sebs", key, lay_out) / "app")


@cache
def _suite() -> Path:
    def unpack(folder: Path) -> None:
        pins = Lock(None, write=False, update=False).pins(Recipe(Requirements()))
        file = wheels.download(cpython.install(pins.debian), _WHEEL, Requirements())
        with zipfile.ZipFile(file) as wheel:
            wheel.extractall(folder)

    return cached("sebs", _WHEEL.sha256, unpack)
