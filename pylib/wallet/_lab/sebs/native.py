"""Runs a SeBS function as an ordinary process, with the packages of its zygote."""

import json
import shlex
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wallet._artifacts.archive import File
from wallet._build import conda, cpython, npm, project, wheels, zygote
from wallet._build.lock import Lock
from wallet._build.pins import Pins, Recipe
from wallet._lab.sebs import servers, suite
from wallet._lab.sebs.suite import FFMPEG, Benchmark
from wallet._sealed_store.objects import Objects
from wallet._sealed_store.store import Store
from wallet._sealed_store.tables import Tables
from wallet._system.tools import run

BUCKET = "sebs"

_NO_PROXY = dict.fromkeys(("no_proxy", "NO_PROXY"), servers.ADDRESS)
_NODE_HANDLER = """
const fs = require('fs');
require('./function/function').handler(JSON.parse(fs.readFileSync('event.json')))
  .then((result) => fs.writeFileSync('result.json', JSON.stringify(result ?? null)));
"""
_PYTHON_HANDLER = """
import json
from function import function
with open("event.json") as event, open("result.json", "w") as result:
    json.dump(function.handler(json.load(event)), result)
"""


@dataclass
class Case:
    """A function's input: the event, files by key, and the arguments of `nosql.insert` calls."""

    event: dict[str, Any] = field(default_factory=dict)
    files: dict[str, Path] = field(default_factory=dict)
    items: list[tuple[Any, ...]] = field(default_factory=list)
    download: bytes = b""  # what its server offers
    origin: str = "SeBS's own"

    def event_for(self, host: str, port: int, number: int = 0) -> Any:
        """The event of run `number`, where the function reaches its server at `host`:`port`."""
        text = json.dumps(self.event).replace("$HOST", host).replace("$RUN", str(number))
        return json.loads(text.replace('"$PORT"', str(port)).replace("$PORT", str(port)))

    def upload(self, store: Store) -> None:
        """Put the files and items where the function will look for them."""
        for key, file in self.files.items():
            Objects(store).upload(BUCKET, key, file, unique_name=False)
        for item in self.items:
            Tables(store).insert(*item)


@dataclass(frozen=True)
class Outcome:
    """What a function returned, and the object that it says it has stored."""

    value: Any
    stored: bytes | None = None


def stored_key(value: Any) -> str | None:
    """The key that a function's result names, in any of SeBS's spellings."""
    result = value.get("result", value) if isinstance(value, dict) else None
    key = result.get("key", result.get("bucket-key")) if isinstance(result, dict) else result
    return key if isinstance(key, str) and key.startswith("output-") else None


def python(recipe: Recipe, folder: Path, source: str, *arguments: str | Path) -> str:
    """What `source` prints when run in `folder` by the Python of the zygote `recipe`."""
    assert isinstance(recipe, zygote.Recipe)
    pins = _pins(recipe)
    interpreter = cpython.install(pins.debian, pins.conda)
    roots = (wheels.install(interpreter, wheel, recipe.requirements) for wheel in pins.wheels)
    path = [str(root / interpreter.site_packages) for root in roots]
    path += [str(interpreter.root / "usr/lib/python3/dist-packages"), str(folder)]
    script = f"import sys; sys.path += {path!r}\n{source}"
    return run(*interpreter.command("-c", script, *arguments), cwd=folder, env=_NO_PROXY)


class Native:
    """The programs of `benchmark`'s zygote, run on this machine in the empty folder `scratch`."""

    def __init__(self, benchmark: Benchmark, scratch: Path) -> None:
        self.scratch = scratch
        self._benchmark = benchmark
        # The Python function's, whatever the language: its programs also make the inputs.
        self._recipe = _recipe(suite.benchmark(benchmark.name))
        pins = _pins(self._recipe)
        debian = cpython.install(pins.debian, pins.conda)
        self._ffmpeg = [*debian.loader(), str(debian.root / "usr/bin/ffmpeg")]

    def python(self, source: str, *arguments: str | Path) -> None:
        python(self._recipe, self.scratch, source, *arguments)

    def ffmpeg(self, *arguments: str | Path) -> str:
        return run(*self._ffmpeg, "-v", "error", "-y", *arguments, cwd=self.scratch)

    def run(self, case: Case, port: int) -> Outcome:
        """Run the function once."""
        package, objects = self.scratch / "function", self.scratch / "objects" / BUCKET
        shutil.copytree(self._benchmark.folder, package)
        shutil.copytree(Path(__file__).with_name("plain"), package, dirs_exist_ok=True)
        # The functions write to fixed names in /tmp, where this machine's user may have files.
        (self.scratch / "tmp").mkdir()
        for source in package.glob("function.*"):
            source.write_bytes(source.read_bytes().replace(b"'/tmp", b"'tmp"))
        if (package / FFMPEG).exists():
            (package / FFMPEG).write_text(f'#!/bin/sh\nexec {shlex.join(self._ffmpeg)} "$@"\n')

        for key, file in case.files.items():
            (objects / key).parent.mkdir(parents=True, exist_ok=True)
            (objects / key).symlink_to(file)
        (self.scratch / "items.json").write_text(json.dumps(case.items))
        (self.scratch / "event.json").write_text(json.dumps(case.event_for(servers.ADDRESS, port)))
        if self._benchmark.language == "python":
            self.python(_PYTHON_HANDLER)
        else:
            self._node(_NODE_HANDLER)
        value = json.loads((self.scratch / "result.json").read_bytes())
        output = stored_key(value)
        return Outcome(value, (objects / output).read_bytes() if output else None)

    def _node(self, source: str) -> None:
        pins = _pins(_recipe(self._benchmark))
        for path, file in npm.tree(pins.npm).items():
            assert isinstance(file, File) and isinstance(file.content, bytes)
            (self.scratch / path).parent.mkdir(parents=True, exist_ok=True)
            (self.scratch / path).write_bytes(file.content)
        node = npm.install_node(pins.conda)
        run(node / conda.PREFIX / "bin/node", "-e", source, cwd=self.scratch, env=_NO_PROXY)


def _recipe(benchmark: Benchmark) -> Recipe:
    return project.load(benchmark.folder).functions[0].recipe


def _pins(recipe: Recipe) -> Pins:
    return Lock(None, write=False, update=False).pins(recipe)
