"""Builds and deploys what the experiments run, and lays it out as the disk that the guest gets.

plan.json            the functions: their app, image and input
apps/APP/            an app file, and each function's sealed bundle
images/              zygote images
roots/FUNCTION/      the function for the baselines
"""

import json
import os
import shutil
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from wallet._artifacts.built import BuiltApp
from wallet._build import project
from wallet._formats.messages import IO_FUNCTION
from wallet._formats.policy import MAX_FUNCTIONS
from wallet._formats.routing import route
from wallet._lab.bench import ON_GRAMINE, roots, secrets
from wallet._lab.sebs import inputs, suite
from wallet._lab.sebs.native import Case, Native
from wallet._node import RunningNode, trial
from wallet._node.shelf import LocalNode
from wallet._provider import builder
from wallet._provider.keys import open_keys
from wallet._storage.provider import open_store

# Those of the paper's Figure 7 but 411, which takes minutes to start.
_SEBS = ("110", "210", "311", "501", "502", "503", "504")
_QUICK_SEBS = ("110", "311")
_FUNCTIONS = Path(__file__).with_name("functions")
_NUMBERED_APPS = 4
_MARKER = b"#NUMBER#"


class _Keeper(LocalNode):
    """Provisions the monitor, but keeps images and bundles from the agent, for the experiments."""

    def __init__(self, node: RunningNode, folder: Path) -> None:
        super().__init__(node.url, node.folder)
        self._bundles = folder

    def add_zygote(self, image: str | os.PathLike[str], measurement: bytes) -> None:
        return

    def add_function(self, bundle: bytes) -> None:
        (self._bundles / f"{route(bundle).name}.bundle").write_bytes(bundle)


class Stage:
    """Fills the new `folder`. The apps stay on `node` until `cleanup` ends."""

    def __init__(self, node: RunningNode, folder: Path, cleanup: ExitStack) -> None:
        self._node, self._folder, self._cleanup = node, folder, cleanup
        self._plan: dict[str, dict[str, Any]] = {}
        (folder / "images").mkdir(parents=True)

    def prepare(self, experiments: Collection[str], quick: bool, data: Path | None) -> None:
        built = builder.build(_FUNCTIONS)
        self._deploy("small", built)
        if {"start", "warm", "chain"} & set(experiments):
            sources = {source.name: source for source in project.load(_FUNCTIONS).functions}
            roots.write(sources["empty"], self._folder / "roots/empty")
        if "functions" in experiments:
            self._numbered(built, 2 if quick else MAX_FUNCTIONS)
        if "secrets" in experiments:
            app = self._folder.with_name("secrets")
            event = secrets.prepare(self._node, _FUNCTIONS / "fetch.py", app, self._cleanup)
            self._deploy("secrets", builder.build(app))
            self._plan["plain"]["event"] = event
        if {"sebs", "gramine"} & set(experiments):
            numbers, size = (_QUICK_SEBS, "test") if quick else (_SEBS, "small")
            for name in (name for name in suite.NAMES if name.startswith(numbers)):
                self._sebs(suite.benchmark(name), size, data, "gramine" in experiments)
        (self._folder / "plan.json").write_text(json.dumps(self._plan))

    def _deploy(self, app: str, built: BuiltApp) -> trial.Trial:
        folder = self._folder / "apps" / app
        folder.mkdir(parents=True)
        keeper = self._cleanup.enter_context(_Keeper(self._node, folder))
        deployed = self._cleanup.enter_context(
            trial.deployed(built, self._node, keeper, built.access)
        )
        deployed.hand_over(folder / "wallet.app")
        zygotes = {name: function.zygote for name, function in built.functions.items()}
        for name, zygote in (zygotes | ({IO_FUNCTION: built.io} if built.io else {})).items():
            image = f"images/{zygote.measurement.hex()}"
            if not (self._folder / image).exists():
                os.link(zygote.image, self._folder / image)
            self._plan[name] = {"app": app, "image": image}
        return deployed

    def _numbered(self, built: BuiltApp, per_app: int) -> None:
        """Functions that differ in a constant of their source and bytecode."""
        template = built.functions["numbered"]
        for app in range(_NUMBERED_APPS):
            functions = {}
            for number in range(app * per_app, (app + 1) * per_app):
                name = f"{number:0{len(_MARKER)}}"
                archive = template.archive.replace(_MARKER, name.encode())
                functions[name] = replace(template, name=name, archive=archive)
            self._deploy(f"numbered-{app}", replace(built, functions=functions, chains=()))

    def _sebs(self, benchmark: suite.Benchmark, size: str, data: Path | None, twin: bool) -> None:
        """With a `twin` on Gramine, if asked."""
        name = benchmark.name
        (scratch := self._folder.with_name(name)).mkdir()
        case = inputs.prepare(benchmark, size, data, Native(benchmark, scratch))
        self._with_baseline(benchmark, name, "", case)
        self._plan[name] |= {"event": case.event, "input": case.origin}
        if twin:
            self._with_baseline(benchmark, name + ON_GRAMINE, 'libos = "gramine"', case)
            self._plan[name + ON_GRAMINE]["command"] = roots.GRAMINE_DIRECT

    def _with_baseline(self, benchmark: suite.Benchmark, name: str, added: str, case: Case) -> None:
        """Deploy it as `name`, with lines `added` to its table."""
        app = shutil.copytree(benchmark.folder, self._folder.with_name(f"{name}.app"))
        settings = (app / "wallet.toml").read_text().replace(benchmark.name, name)
        (app / "wallet.toml").write_text(f"{settings}{added}\n")
        deployed = self._deploy(f"sebs-{name}", builder.build(app))
        (source,) = project.load(app).functions
        roots.write(source, self._folder / "roots" / name)
        case.upload(open_store(deployed.keys, self._node.storage))
        # The app lasts only for this command, so the guest may as well have its storage key.
        with open_keys(deployed.keys) as keys:
            self._plan[name] |= {"app_id": keys.app.hex(), "key": keys.storage_keys().hex()}
