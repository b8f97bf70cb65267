"""Works out the functions that a path stands for: a file, a folder, or a wallet.toml."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from wallet._build import config
from wallet._build.function import Selection, handler_source, select
from wallet._build.requirements import read_requirements
from wallet._build.zygote import CERTIFICATES, Recipe
from wallet._errors import WalletError
from wallet._progress import note

_MAIN_FILES = ("function.py", "lambda_function.py")
_REQUIREMENTS = "requirements.txt"

# Makes the error for a problem with one key of a function's table.
Blame = Callable[[str, str], WalletError]


@dataclass(frozen=True)
class Source:
    """One function, before it is built."""

    name: str
    handler: str
    selection: Selection
    recipe: Recipe
    settings: config.Function
    blame: Blame


@dataclass(frozen=True)
class Project:
    """An app's sources. A lone file has no `folder`."""

    folder: Path | None
    platform: config.Platform
    functions: list[Source]


def load(path: Path) -> Project:
    """The app at `path`."""
    if not path.exists():
        raise WalletError(f"{path} does not exist")
    folder = path.parent if path.name == config.FILE else path
    if (folder / config.FILE).exists():
        settings = config.Config(folder / config.FILE)
        functions = [_configured(settings, name) for name in settings.functions]
        return Project(folder, settings.platform, functions)

    lone = not path.is_dir()
    if lone and path.with_name(_REQUIREMENTS).exists():
        note(f"only {path.name} is packed; name its folder to use the {_REQUIREMENTS} there too")
    # A folder's name must not reach the measurement, so its function has a fixed one.
    name = re.sub(r"[^A-Za-z0-9._-]", "_", path.stem)[:64] if lone else "function"
    source = _source(name, path, None, config.Function(), lambda _, problem: WalletError(problem))
    return Project(None if lone else path, config.Platform(), [source])


def main_file(folder: Path) -> str | None:
    """The file in `folder` that has the handler, unless a wallet.toml names another."""
    return next((file for file in _MAIN_FILES if (folder / file).exists()), None)


def _configured(settings: config.Config, name: str) -> Source:
    function, folder = settings.functions[name], settings.file.parent

    def blame(key: str, problem: str) -> WalletError:
        return settings.mistake(["functions", name, key], problem)

    def locate(key: str, relative: str) -> Path:
        path = folder / relative
        if not path.exists():
            raise blame(key, f"{path} does not exist")
        if not path.resolve().is_relative_to(folder.resolve()):
            raise blame(key, f"{relative} is outside the app's folder")
        return path

    requirements = locate("requirements", function.requirements) if function.requirements else None
    return _source(name, locate("path", function.path), requirements, function, blame)


def _source(
    name: str, path: Path, requirements: Path | None, settings: config.Function, blame: Blame
) -> Source:
    if path.is_dir():
        main = main_file(path)
        if main is None and settings.handler is None:
            raise blame("path", f"{path} has no {_MAIN_FILES[0]}; `wallet init` writes one")
        if requirements is None and (path / _REQUIREMENTS).exists():
            requirements = path / _REQUIREMENTS
        selection = select(path, settings.include, settings.exclude)
    elif path.suffix.lower() == ".py" and path.is_file():
        # A dot in a module's name would stand for a package.
        main = path.stem.replace(".", "_") + ".py"
        selection = select(path)
        selection.files = {main: selection.files[path.name]}
    else:
        raise blame("path", f"{path} is not a .py file or a folder; only Python is supported")

    handler = settings.handler or f"{str(main).removesuffix('.py')}.handler"
    file = handler_source(handler)
    if not {file, file.removesuffix(".py") + "/__init__.py"} & set(selection.files):
        why = selection.left_out.get(file)
        raise blame("handler", f"{file} is left out: {why}" if why else f"{path} has no {file}")
    debian = [*settings.debian, CERTIFICATES] if settings.network else settings.debian
    recipe = Recipe(read_requirements(requirements), debian, settings.preload, settings.storage)
    return Source(name, handler, selection, recipe, settings, blame)
