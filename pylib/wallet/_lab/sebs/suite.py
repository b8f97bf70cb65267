"""Lays out each function of SeBS's wheel as an app."""

import json
import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from wallet._build import cpython, wheels
from wallet._build.cache import cached, content_key
from wallet._build.lock import Lock
from wallet._build.requirements import Requirements
from wallet._build.zygote import Recipe
from wallet._network import HOST_NAME

_WHEEL = wheels.Wheel(
    "serverless_benchmarks-1.2.0-py3-none-any.whl",
    "85f422747d20857eed1d6320980476824dc5db1a8102213826a6e94b329d8173",
)
SIZES = ("test", "small", "large")

_NETWORK = {"network": [f"{HOST_NAME}:*"]}
_STORAGE = {"storage": True}
# Each function's table in wallet.toml.
_SETTINGS: dict[str, dict[str, Any]] = {
    "010.sleep": {},
    "020.network-benchmark": _NETWORK | _STORAGE,
    "030.clock-synchronization": _NETWORK | _STORAGE,
    "040.server-reply": _NETWORK,
    "110.dynamic-html": {},
    "120.uploader": _NETWORK | _STORAGE,
    "130.crud-api": _STORAGE,
    "210.thumbnailer": _STORAGE,
    "220.video-processing": _STORAGE
    | {"debian": ["ffmpeg"], "gramine.sys.disallow_subprocesses": False},
    "311.compression": _STORAGE,
    # SeBS names a wheel on PyTorch's own server, and PyPI's bring gigabytes of GPU libraries.
    "411.image-recognition": _STORAGE
    | {"debian": ["python3-torchvision"], "preload": ["torchvision"], "memory": "3G"},
    "501.graph-pagerank": {},
    "502.graph-mst": {},
    "503.graph-bfs": {},
    "504.dna-visualisation": _STORAGE,
}
NAMES = tuple(_SETTINGS)
# The functions that SeBS has in each language.
LANGUAGES = {
    "python": NAMES,
    "nodejs": ("010.sleep", "110.dynamic-html", "120.uploader", "210.thumbnailer"),
}
# SeBS's lists of dependencies for the zygotes' versions, and the names that it packs them under.
_VERSIONED = {"requirements.txt.3.11": "requirements.txt", "package.json.18": "package.json"}
# Where SeBS's packaging puts a static build that it downloads.
FFMPEG = "ffmpeg/ffmpeg"


@dataclass(frozen=True)
class Benchmark:
    """One SeBS function. `folder` is an app with just that function, as `wallet run` takes it."""

    name: str
    language: str
    folder: Path
    source: Path  # its folder in the wheel

    @property
    def needs_server(self) -> bool:
        return "network" in _SETTINGS[self.name]


def full_name(name: str) -> str | None:
    """The function that `name` spells in full, by its number, or without it."""
    return next((n for n in NAMES if name in (n, *n.split("."))), None)


def benchmark(name: str, language: str = "python") -> Benchmark:
    """The function of that full name."""
    (source,) = root().glob(f"*/{name}")

    def lay_out(app: Path) -> None:
        shutil.copytree(source / language, app, dirs_exist_ok=True)
        for versioned, usual in _VERSIONED.items():
            if (app / versioned).exists():
                (app / versioned).replace(app / usual)
        if name == "411.image-recognition":
            (app / "requirements.txt").unlink()
        if name == "220.video-processing":
            shutil.copytree(source / "resources", app / "resources")
            (app / FFMPEG).parent.mkdir()
            (app / FFMPEG).write_text('#!/bin/sh\nexec /usr/bin/ffmpeg "$@"\n')
            (app / FFMPEG).chmod(0o755)
        # SeBS's own limits are for native speed.
        table = {"timeout": 3600, **_SETTINGS[name]}
        if language == "python":  # SeBS pins wheels that later versions lack
            table["runtime"] = "python3.11"
        lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
        if name == "311.compression":  # a zip file needs dates, which only Gramine's tmpfs keeps
            lines += 'gramine.fs.mounts = [{ type = "tmpfs", path = "/tmp" }]\n'
        (app / "wallet.toml").write_text(f'version = 1\n[functions."{name}"]\n{lines}')

    folder = cached("sebs", content_key(Path(__file__), name, language), lay_out)
    return Benchmark(name, language, folder, source)


@cache
def root() -> Path:
    """The wheel's folder of benchmarks."""

    pins = Lock(None, write=False, update=False).pins(Recipe(Requirements()))
    python = cpython.install(pins.debian, pins.conda)
    files = wheels.unpacked(
        python, _WHEEL, lambda: wheels.locate(python, _WHEEL, Requirements()), Requirements()
    )
    return files / wheels.MODULES / "sebs/benchmarks"
