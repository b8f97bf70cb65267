"""Works out the functions that a path stands for: a file, a folder, or a wallet.toml."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from wallet._artifacts import secrets
from wallet._artifacts.built import Declared
from wallet._build import (
    config,
    handler_names,
    io_trustlet,
    lambda_projects,
    local_modules,
    lock,
    nodejs,
    npm,
    provided,
    provided_program,
    provided_source,
    runtimes,
    zygote,
)
from wallet._build.function import Selection, select
from wallet._build.requirements import find_requirements, read_requirements
from wallet._build.rootfs import CERTIFICATES
from wallet._errors import WalletError
from wallet._formats import environment
from wallet._formats.api import MAX_ARCHIVE
from wallet._formats.chain import Chain
from wallet._formats.policy import Access, AppLimits
from wallet._system.progress import note
from wallet._system.text import inside, read_text

_MAIN_FILES = (
    "function.py",
    "lambda_function.py",
    *(stem + suffix for stem in ("function", "index") for suffix in nodejs.SUFFIXES),
)
_REQUIREMENTS = "requirements.txt"

# Makes the error for a problem with one key of a function's table.
Blame = Callable[[str, str], WalletError]


@dataclass(frozen=True)
class Source:
    """One function, before it is built."""

    name: str
    handler: str
    selection: Selection
    runtime: runtimes.Runtime
    recipe: zygote.Recipe | nodejs.Recipe | provided.Recipe
    settings: config.Function
    blame: Blame
    # The names of the secrets whose values it gets.
    readable: tuple[str, ...] = ()

    @property
    def environment(self) -> dict[str, Any]:
        """That part of its description."""
        return environment.describe(
            name=self.name,
            handler=self.handler,
            memory=self.settings.memory,
            runtime=self.runtime.name,
            own=self.settings.env,
            readable=self.readable,
            preloads=bool(self.settings.preload),
        )


@dataclass(frozen=True)
class Project:
    """An app's sources. A lone file has no `folder`."""

    folder: Path | None
    platform: config.PlatformTable
    functions: list[Source]
    chains: tuple[Chain, ...] = ()
    limits: AppLimits = field(default_factory=AppLimits)
    secrets: tuple[Declared, ...] = ()
    # More certificates for the I/O trustlet to trust, in PEM.
    roots: bytes = b""
    access: Access = field(default_factory=Access)

    def on(self, libos: str | None) -> "Project":
        """This app with all its functions on `libos`, if that is given."""
        change = {"libos": libos} if libos else {}
        each = (replace(f, settings=f.settings.model_copy(update=change)) for f in self.functions)
        return replace(self, functions=list(each))


@dataclass(frozen=True)
class _App:
    """The folder of an app, and the names of its functions."""

    folder: Path
    functions: Collection[str]
    build_from_source: bool

    def folders(self, *paths: Path | None) -> list[Path]:
        """The app's folders at and above `paths`, the nearest first."""
        top = self.folder.resolve()
        above = (each for p in paths if p for each in (p.resolve(), *p.resolve().parents))
        return sorted((f for f in above if f.is_relative_to(top)), key=lambda f: -len(f.parts))


def load(path: Path, *, build_from_source: bool = False) -> Project:
    """The app at `path`. `build_from_source` sets that key for each of its functions."""
    if not path.exists():
        raise WalletError(f"{path} does not exist")
    folder = path.parent if path.name == config.FILE else path
    if (folder / config.FILE).exists():
        settings = config.Config(folder / config.FILE)
        secret_files = _secret_files(settings)
        app = _App(folder, settings.functions, build_from_source)
        return Project(
            folder,
            settings.platform,
            [_configured(settings, name, app, secret_files) for name in settings.functions],
            settings.chains,
            settings.limits,
            tuple(settings.secrets.values()),
            _roots(settings),
            settings.access,
        )

    lone = not path.is_dir()
    beside = npm.FILE if path.suffix in nodejs.SUFFIXES else _REQUIREMENTS
    if lone and path.with_name(beside).exists():
        note(f"only {path.name} is packed; name its folder to use the {beside} there too")
    # A folder's name must not reach the measurement, so its function has a fixed one.
    name = re.sub(r"[^A-Za-z0-9._-]", "_", path.stem)[:64] if lone else "function"
    own = None if lone else _App(path, [name], build_from_source)
    source = _source(name, path, own, None, config.Function(), lambda _, text: WalletError(text))
    return Project(None if lone else path, config.PlatformTable(), [source])


def main_file(folder: Path) -> str | None:
    """The file in `folder` that has the handler, unless a wallet.toml names another."""
    return next((file for file in _MAIN_FILES if (folder / file).exists()), None)


def _secret_files(settings: config.Config) -> set[Path]:
    files = set()
    for name, secret in settings.secrets.items():
        try:
            if secret.file is not None:
                files.add(secrets.locate(secret.file, settings.file.parent))
        except WalletError as error:
            raise settings.mistake(["secrets", name, "file"], str(error)) from error
    return files


def _roots(settings: config.Config) -> bytes:
    files = (_existing(settings.file.parent, name) for name in settings.roots)
    try:
        return b"".join(map(io_trustlet.read_roots, files))
    except WalletError as error:
        raise settings.mistake(["tls", "roots"], str(error)) from error


def _existing(folder: Path, relative: str) -> Path:
    path = folder / relative
    if not path.exists():
        raise WalletError(f"{path} does not exist")
    inside(folder, relative)
    return path


def _configured(
    settings: config.Config, name: str, app: _App, secret_files: Collection[Path]
) -> Source:
    function, folder = settings.functions[name], settings.file.parent

    def blame(key: str, problem: str) -> WalletError:
        return settings.mistake(["functions", name, key], problem)

    def locate(key: str, relative: str) -> Path:
        try:
            path = _existing(folder, relative)
        except WalletError as error:
            raise blame(key, str(error)) from error
        if path.resolve() in secret_files:
            raise blame(key, f"{relative} is the file of a secret")
        return path

    requirements = locate("requirements", function.requirements) if function.requirements else None
    path = locate("path", function.path)
    readable = settings.readable[name]
    if function.preload is None and (function.env or readable):
        # A module may read a variable as it is imported, and a zygote is public, so it has none.
        function = function.model_copy(update={"preload": []})
    source = _source(name, path, app, requirements, function, blame, secret_files)
    return replace(source, readable=readable)


def _source(
    name: str,
    path: Path,
    app: _App | None,
    requirements: Path | None,
    settings: config.Function,
    blame: Blame,
    secret_files: Collection[Path] = (),
) -> Source:
    if provided_source.is_meant(path, settings, _has_module(path, settings.handler), blame):
        files, base = provided_source.load(path, settings, blame, secret_files)
        # As in the tutorial that most shell bootstraps come from.
        default = "function.handler" if "function.sh" in files.files else provided_program.NAME
        handler = settings.handler or default
        return Source(name, handler, files, runtimes.PROVIDED, base, settings, blame)
    main = _main(path, settings.handler, blame)
    is_node = main.endswith(nodejs.SUFFIXES)
    if requirements is None and path.is_dir():
        usual = path / npm.FILE if is_node else find_requirements(path)
        requirements = usual if usual and usual.exists() else None
    debian = [*settings.debian, CERTIFICATES] if settings.network else settings.debian

    folders = app.folders(path, requirements) if app else []
    pinned = lock.pinned_runtimes(app.folder / lock.FILE, name, app.functions) if app else set()
    try:
        language: runtimes.Language = "nodejs" if is_node else "python"
        runtime = runtimes.choose(language, settings.runtime, folders, pinned, debian)
    except WalletError as error:
        raise (error if settings.runtime is None else blame("runtime", str(error))) from None

    recipe: zygote.Recipe | nodejs.Recipe
    in_zygote = []
    if not is_node:
        wheels = read_requirements(requirements, app.folder if app else None)
        wheels.build_from_source = settings.build_from_source or bool(app and app.build_from_source)
        recipe = zygote.Recipe(wheels, debian, settings.preload, settings.storage, runtime)
    else:
        packages = npm.read_dependencies(requirements)
        is_packed = "node_modules" in settings.include
        recipe = nodejs.Recipe(packages, debian, settings.preload, runtime, is_packed)
        in_zygote = ["node_modules"] if recipe.dependencies.names else []

    selection = select(
        path, settings.include, settings.exclude, in_zygote, secret_files, settings.patterns
    )
    if not path.is_dir():
        selection.files = {main: selection.files[path.name]}
    if isinstance(recipe, zygote.Recipe):
        others = partial(
            select, include=settings.include, exclude=settings.exclude, secret_files=secret_files
        )
        local_modules.add(selection, path, main, recipe.requirements.projects, others)
    if main not in selection.files:
        raise blame(
            "handler", f"{main} is left out: {selection.left_out.get(main, 'its folder is')}"
        )
    handler = settings.handler or f"{Path(main).stem}.handler"
    return Source(name, handler, selection, runtime, recipe, settings, blame)


def _has_module(folder: Path, handler: str | None) -> bool:
    try:
        return bool(handler_names.find(folder, handler) if handler else main_file(folder))
    except WalletError:
        return False


def _main(path: Path, handler: str | None, blame: Blame) -> str:
    """The path in the function of the file that has its handler. Its suffix picks the runtime."""
    lone = None if path.is_dir() else _lone_name(path, blame)
    if handler is None:
        if usual := lone or main_file(path) or main_file(local_modules.src(path)):
            return usual
        raise blame(
            "path",
            f"{path} has no function.py or function.js, nor a lambda_function.py, index.js or "
            "bootstrap. Name another file, or set `handler` in wallet.toml; "
            f"{lambda_projects.advice(path)}",
        )
    try:
        if lone and lone not in handler_names.files(handler):
            raise WalletError(f"the function's only module is {Path(lone).stem}")
        return lone or handler_names.find(local_modules.root_of(path, handler), handler)
    except WalletError as error:
        raise blame("handler", str(error)) from error


def _lone_name(file: Path, blame: Blame) -> str:
    """The name under which a function that is just `file` is packed."""
    suffix = file.suffix.lower()
    if file.name in lambda_projects.CONTAINER_FILES:
        raise blame("path", lambda_projects.NO_CONTAINERS)
    if suffix in (".yaml", ".yml", ".json") and file == lambda_projects.template(file.parent):
        raise blame("path", f"{file} is a template: `wallet init` writes a wallet.toml from it")
    if suffix not in (".py", *nodejs.SUFFIXES) or not file.is_file():
        raise blame("path", f"{file} is not a .py or .js file, or a folder")
    # There is no package.json to say that it is an ES module.
    if suffix == ".js" and re.search(r"^export\b", read_text(file, MAX_ARCHIVE), re.MULTILINE):
        suffix = ".mjs"
    return file.stem.replace(".", "_") + suffix  # a dot would stand for a folder
