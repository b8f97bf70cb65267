"""The user's own Python projects: the function's, and those that it depends on by path.

Installing one would run its build and put secret code into a public zygote. So its modules are
packed with the function, and only what it depends on goes into the zygote.
"""

import json
import re
import tomllib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from wallet._build.toml_file import TomlFile
from wallet._errors import WalletError

FILE = "pyproject.toml"

_MAX_PROJECTS = 256
_NAMED = re.compile(r"\s*([\w.-]+)\s*(?:\[([^]]*)\])?\s*(?:@\s*([^;]*))?")
_UNNAMED = re.compile(r"([^[;#]+?)\s*(?:\[([^]]*)\])?\s*([;#].*)?")
# The settings of [tool.uv] that decide which versions are taken, and from where.
_VERSIONS = (
    *("constraint-dependencies", "exclude-dependencies", "override-dependencies"),
    *("exclude-newer", "prerelease", "resolution", "sources"),
)
_NOT_MODULES = ("conftest", "docs", "examples", "noxfile", "scripts", "setup", "test", "tests")


@dataclass(frozen=True)
class LocalProject:
    """The project in `folder`, with the `tables` of its pyproject.toml and the `extras` in use."""

    folder: Path
    tables: dict[str, Any]
    extras: frozenset[str] = frozenset()
    is_dependency: bool = False

    @property
    def is_package(self) -> bool:
        """Whether uv would install it, and not only what it depends on."""
        chosen = _at(self.tables, "tool", "uv", "package")
        return bool(
            self.is_dependency or "build-system" in self.tables if chosen is None else chosen
        )

    @property
    def name(self) -> str:
        return canonicalize_name(str(_at(self.tables, "project", "name")))

    @property
    def version(self) -> str | None:
        """None if only its build knows."""
        version = str(_at(self.tables, "project", "version"))
        return version if re.fullmatch(r"v?\d[\w.!+-]{0,99}", version) else None

    @property
    def optional_dependencies(self) -> list[str]:
        table = _table(self.tables, "project", "optional-dependencies")
        used = (extra for extra in table if canonicalize_name(extra) in self.extras)
        return [line for extra in used for line in _strings(table, extra)]

    @property
    def dependencies(self) -> list[str]:
        return _strings(self.tables, "project", "dependencies") + self.optional_dependencies

    @property
    def summary(self) -> str:
        """All of it that decides a zygote's packages."""
        settings = [_at(self.tables, "tool", "uv", key) for key in _VERSIONS]
        return json.dumps([sorted(self.dependencies), settings], sort_keys=True, default=str)

    @property
    def has_own_sources(self) -> bool:
        return any("@" in line for line in self.dependencies) or "uv" in _table(self.tables, "tool")

    @property
    def modules(self) -> list[Path]:
        """The modules and packages that installing it would make importable."""
        tool = _table(self.tables, "tool")
        named = _strings(tool, "hatch", "build", "targets", "wheel", "packages")
        if packages := [self.folder / name for name in named if (self.folder / name).exists()]:
            return packages
        roots = [
            *_strings(tool, "uv", "build-backend", "module-root"),
            *_strings(tool, "setuptools", "package-dir", ""),
            *_strings(tool, "setuptools", "packages", "find", "where"),
            *_strings(tool, "pdm", "build", "package-dir"),
        ] or ["src" if (self.folder / "src").is_dir() else "."]
        paths = sorted(path for root in roots for path in (self.folder / root).glob("*"))
        return [path for path in paths if self._is_module(path)]

    def _is_module(self, path: Path) -> bool:
        name = path.name.removesuffix(".py")
        if not name.isidentifier() or name.startswith("__") or (path / "pyvenv.cfg").exists():
            return False
        if path.parent != self.folder:
            return path.suffix == ".py" or path.is_dir()
        # Beside pyproject.toml lies much that is not installed.
        is_code = path.suffix == ".py" or (path / "__init__.py").exists()
        return canonicalize_name(name) == self.name or (is_code and name not in _NOT_MODULES)


class Projects:
    """Gathers the projects that a requirements file in `folder` leads to, for an `app`."""

    def __init__(self, app: Path, folder: Path) -> None:
        self._found: dict[Path, LocalProject] = {}
        self._app = app.resolve()
        self.workspace, self.members = _workspace(folder.resolve())

    @property
    def found(self) -> list[LocalProject]:
        return list(self._found.values())

    def add(self, folder: Path, extras: Collection[str] = (), is_dependency: bool = True) -> None:
        """Add the project in `folder`, and those that it depends on."""
        folder = folder.resolve()
        # An app from elsewhere must not have any folder of the user's packed.
        if not folder.is_relative_to(self._app) and folder not in (self.workspace, *self.members):
            raise WalletError(
                f"the project {folder} is outside the app's folder: put wallet.toml in a folder "
                "that holds both, or make both members of a uv workspace"
            )
        known = self._found.get(folder)
        if known and known.extras.issuperset(extras):
            return
        if len(self._found) >= _MAX_PROJECTS:
            raise WalletError(f"{folder}: a function has at most {_MAX_PROJECTS} local projects")
        all_extras = frozenset(extras).union(known.extras if known else ())
        project = LocalProject(folder, _static_tables(folder), all_extras, is_dependency)
        self._found[folder] = project
        if not re.fullmatch(r"[a-z0-9-]{1,200}", project.name):
            raise WalletError(f"{folder / FILE}: {project.name!r:.100} is not a project's name")
        for path in project.modules:
            if not path.resolve().is_relative_to(folder):
                raise WalletError(f"{folder / FILE}: the module {path} is outside the project")
        for line in project.dependencies:
            if named := _NAMED.match(line):
                for path in self._sources(project, canonicalize_name(named[1])):
                    self.add(path, _extras(named[2]))
                self.add_named_by(line, folder)

    def add_named_by(self, line: str, folder: Path) -> None:
        """Add the project, if any, whose path from `folder` is in the requirement `line`."""
        if (named := _NAMED.match(line)) and named[3]:
            place, extras = named[3].strip(), named[2]
        elif (unnamed := _UNNAMED.fullmatch(line)) and re.search(r"^\.|/", unnamed[1]):
            place, extras = unnamed[1], unnamed[2]
        else:
            return
        place = re.sub(r"^(file:/*)?(\$\{PROJECT_ROOT\}|\{root:uri\})", ".", place)
        path = folder / (unquote(re.sub("^file:(//)?", "", place)) if "file:" in place else place)
        if len(place) < 255 and path.is_dir():
            self.add(path, _extras(extras))

    def _sources(self, project: LocalProject, name: str) -> Iterator[Path]:
        """The folders that [tool.uv.sources] gives for the dependency `name` of `project`."""
        if name == project.name:
            yield project.folder
        for folder in (project.folder, self.workspace):
            table = _table(_tables(folder), "tool", "uv", "sources")
            for entry in (table[key] for key in table if canonicalize_name(key) == name):
                for source in entry if isinstance(entry, list) else [entry]:
                    if _at(source, "workspace"):
                        members = (self.workspace, *self.members)
                        yield from (m for m in members if LocalProject(m, _tables(m)).name == name)
                    paths = (folder / path for path in _strings(source, "path"))
                    yield from filter(Path.is_dir, paths)
                return


def is_project(file: Path) -> bool:
    """Whether the pyproject.toml `file` describes a project, and not only settings of tools."""
    tables = TomlFile(file).tables
    if "project" not in tables and set(_table(tables, "tool", "poetry", "dependencies")) - {
        "python"
    }:
        raise WalletError(
            f"{file} lists its packages in Poetry's own table: move them to [project], "
            "or run `poetry export --output requirements.txt` beside it"
        )
    return "project" in tables


def has_dependencies(file: Path) -> bool:
    return bool(_strings(TomlFile(file).tables, "project", "dependencies"))


def configures_uv(folder: Path) -> bool:
    """Whether uv may find settings of a project when it runs in `folder`."""
    folders = (folder, *folder.parents)
    files = (each / FILE for each in folders if (each / FILE).is_file())
    return any((each / "uv.toml").exists() for each in folders) or any(
        b"tool.uv" in file.read_bytes() for file in files
    )


def folders_in_pylock(file: Path, text: str) -> list[str]:
    """The local projects of the pylock.toml `file`, which has that `text`."""
    try:
        packages = tomllib.loads(text)["packages"]
        return [path for package in packages for path in _strings(package, "directory", "path")]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise WalletError(f"{file} is not a lock file of packages: {error}") from error


def _static_tables(folder: Path) -> dict[str, Any]:
    tables = _tables(folder)
    if "project" not in tables or "dependencies" in _strings(tables, "project", "dynamic"):
        raise WalletError(
            f"only the build of {folder} knows what it depends on, and Wallet does not run that: "
            f"list its `dependencies` under [project] in its {FILE}, or in a requirements.txt"
        )
    return tables


def _workspace(folder: Path) -> tuple[Path, list[Path]]:
    """The root and the members of the uv workspace that has `folder`, or else `folder` alone."""
    for root in (folder, *folder.parents) if (folder / FILE).exists() else ():
        try:
            table = _table(_tables(root), "tool", "uv", "workspace")
            members, excluded = (
                {path.resolve() for pattern in _strings(table, key) for path in root.glob(pattern)}
                for key in ("members", "exclude")
            )
        except (WalletError, ValueError, NotImplementedError, IndexError):
            continue  # uv will say what is wrong with it, if it matters
        if members and folder in (root, *members - excluded):
            return root, sorted(
                path
                for path in members - excluded
                if path.is_relative_to(root) and (path / FILE).is_file()
            )
    return folder, []


def _tables(folder: Path) -> dict[str, Any]:
    return TomlFile(folder / FILE).tables if (folder / FILE).is_file() else {}


def _extras(listed: str | None) -> set[str]:
    return {canonicalize_name(extra) for extra in re.findall(r"[\w.-]+", listed or "")}


def _at(table: Any, *keys: str) -> Any:
    """The value under `keys`, or None. uv is the one to complain of a file's shape."""
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def _table(table: Any, *keys: str) -> dict[str, Any]:
    return found if isinstance(found := _at(table, *keys), dict) else {}


def _strings(table: Any, *keys: str) -> list[str]:
    found = _at(table, *keys)
    return [each for each in (found if isinstance(found, list) else [found]) if type(each) is str]
