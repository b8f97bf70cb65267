"""Finds the file that lists a Python function's packages, and sums it up for wallet.lock.

uv reads the file when packages are resolved. A locked build resolves none, and needs only to know
whether the file still asks for the same.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wallet._build import pyproject
from wallet._build.pyproject import LocalProject
from wallet._errors import WalletError
from wallet._system.progress import note
from wallet._system.text import read_text

FILE, UV_LOCK, PYLOCK = "requirements.txt", "uv.lock", "pylock.toml"
# The first that a function's folder has is the one that counts.
FILES = (FILE, UV_LOCK, PYLOCK, pyproject.FILE)
MAX_LOCK_SIZE = 32 << 20

_MAX_NESTING = 8
_MAX_FILES = 256
_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[\s=]*(.*)")
_HASH = re.compile(r"\s+--hash[\s=]+(\w+:[0-9a-fA-F]+)")
_LONG = {
    "-c": "--constraint",
    "-e": "--editable",
    "-f": "--find-links",
    "-i": "--index-url",
    "-r": "--requirement",
}
_OTHER_LOCKS = {
    "poetry.lock": "poetry export --output requirements.txt",
    "pdm.lock": "pdm export --prod --output requirements.txt",
    "Pipfile.lock": "pipenv requirements > requirements.txt",
}


@dataclass
class Requirements:
    """What a function asks for: in `file`, or without one in the lines `wanted`."""

    file: Path | None = None
    wanted: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    # Names and values. These may hold passwords, so they go to uv and nowhere else.
    options: list[tuple[str, str]] = field(default_factory=list)
    kind: Literal["lines", "project", "uv.lock", "pylock"] = "lines"
    # What else decides the packages, such as the text of a lock file.
    settings: list[str] = field(default_factory=list)
    # The user's own code. It is secret, so it goes into the function and not into the zygote.
    projects: list[LocalProject] = field(default_factory=list)
    # The folder that the paths in its lock file start from.
    root: Path | None = None
    build_from_source: bool = False

    @property
    def folder(self) -> Path | None:
        """Where uv runs, and so finds its settings."""
        return self.file.absolute().parent if self.file else self.root

    @property
    def asked(self) -> list[list[str]]:
        """All that decides which packages are resolved, but not where they are looked for."""
        own = (project.summary for project in self.projects)
        return [sorted({*self.wanted, *self.settings, *own}), sorted(set(self.constraints))]

    @property
    def names(self) -> set[str]:
        """The packages that are asked for by name."""
        lines = [*self.wanted, *(line for each in self.projects for line in each.dependencies)]
        return {name for line in lines if (name := _name(line))}

    @property
    def hashes(self) -> dict[str, set[str]]:
        """The digests, such as "sha256:...", that --hash allows for each package that has some."""
        found: dict[str, set[str]] = {}
        for line in (*self.wanted, *self.constraints):
            if (digests := _HASH.findall(line)) and (name := _name(line)):
                found.setdefault(name, set()).update(map(str.lower, digests))
        return found

    @property
    def has_own_sources(self) -> bool:
        """Whether packages may come from a place where they can change under the same version."""
        lines = (*self.wanted, *self.constraints)
        return bool(
            self.options
            or self.build_from_source
            or any(re.search(r"[/$]|\.whl", line) for line in lines)
            or any(project.has_own_sources for project in self.projects)
            or (self.folder and pyproject.configures_uv(self.folder))
        )

    def blame(self, problem: str) -> WalletError:
        return WalletError(f"{self.file or 'the zygote'}: {problem}")


def find_requirements(folder: Path) -> Path | None:
    """The file in a function's `folder` that lists its packages."""
    found = [folder / name for name in FILES if (folder / name).exists()]
    if found[1:] and found[0].name == FILE and _is_surprising(*found[:2]):
        note(
            f"{found[0]} lists the packages, not {found[1].name}: "
            "`requirements` in wallet.toml can name the other"
        )
    if not found or (found[0].name == pyproject.FILE and pyproject.has_dependencies(found[0])):
        for name, command in _OTHER_LOCKS.items():
            if (folder / name).exists():
                raise WalletError(f"Wallet cannot read {folder / name}: run `{command}` beside it")
    return found[0] if found else None


def _is_surprising(winner: Path, other: Path) -> bool:
    if other.name != pyproject.FILE:
        return True
    return not any(_logical_lines(text(winner))) and pyproject.has_dependencies(other)


def read_requirements(file: Path | None, app: Path | None = None) -> Requirements:
    """The requirements in `file`; none if it is None. `app` is the folder of the app."""
    if file is None:
        return Requirements()
    found, folder = Requirements(file), file.absolute().parent
    found.root = folder
    projects = pyproject.Projects(app or folder, folder)
    if file.name in (pyproject.FILE, UV_LOCK):
        if not (folder / pyproject.FILE).exists():
            raise found.blame(f"there is no {pyproject.FILE} beside it")
        found.root, lock = projects.workspace, projects.workspace / UV_LOCK
        if pyproject.is_project(folder / pyproject.FILE):
            projects.add(folder, is_dependency=False)
        elif not projects.members:
            return Requirements()
        elif not lock.exists():
            raise found.blame("it is a workspace but no project, so it needs a lock: run `uv lock`")
        else:
            for member in projects.members:
                projects.add(member)
        found.kind = "uv.lock" if lock.exists() else "project"
        found.settings = [read_text(lock, MAX_LOCK_SIZE)] if lock.exists() else []
    elif fnmatchcase(file.name, "pylock*.toml"):
        found.kind, found.settings = "pylock", [text(file, MAX_LOCK_SIZE)]
        for path in pyproject.folders_in_pylock(file, found.settings[0]):
            projects.add(folder / path)
    else:
        _add_lines(file, found, found.wanted, [], _MAX_NESTING)
        for line in found.wanted:
            projects.add_named_by(line.removeprefix("-e "), folder)
    found.projects = projects.found
    return found


def text(file: Path, limit: int = 1 << 20) -> str:
    """The text of a file that a shell may have written, which PowerShell does in UTF-16."""
    if not file.is_file() or file.stat().st_size > limit:
        raise WalletError(f"{file} is not a file of at most {limit >> 20} MiB")
    data = file.read_bytes()
    return re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data), "replace"))


def _add_lines(
    file: Path, into: Requirements, lines: list[str], seen: list[Path], nesting: int
) -> None:
    seen.append(file)
    if nesting < 0 or len(seen) > _MAX_FILES:
        raise WalletError(
            f"{file}: files include each other over {_MAX_NESTING} deep or {_MAX_FILES} times"
        )
    for line in _logical_lines(text(file)):
        if not (option := _OPTION.fullmatch(line)):
            lines.append(_normal_form(line))
            continue
        name, value = _LONG.get(option[1], option[1]), option[2].strip("'\"")
        if name == "--editable":
            lines.append(f"-e {value}")
        elif name in ("--requirement", "--constraint"):
            target = lines if name == "--requirement" else into.constraints
            if "://" in value:
                target.append(line)
            else:
                _add_lines(file.parent / value, into, target, seen, nesting - 1)
        elif name == "--no-binary":
            raise WalletError(
                f"{file}: --no-binary is not supported; a wheel is taken if it exists"
            )
        elif name == "--find-links" and not re.search(r"://|\$\{", value):
            into.options.append((name, (file.parent / value).absolute().as_uri()))
        else:
            into.options.append((name, value))


def _logical_lines(text: str) -> Iterator[str]:
    """The lines that say something, without comments, and joined where they end in a backslash."""
    for line in re.sub(r"(?m)(^|[^\S\n])#.*", "", text).replace("\\\n", "").splitlines():
        if words := line.split():
            yield " ".join(words)


def _normal_form(line: str) -> str:
    """`line` as the keys of lock files have it, whatever its spacing and quotes."""
    try:
        requirement = Requirement(_HASH.sub("", line))
    except (InvalidRequirement, RecursionError):
        return line
    return " ".join([str(requirement), *(f"--hash={digest}" for digest in _HASH.findall(line))])


def _name(line: str) -> str | None:
    match = re.search(r"([\w.]+)-[^/]*\.whl\b", line) if "@" not in line else None
    match = match or re.match(r"(\w[\w.-]*)", line)
    return canonicalize_name(match[1]) if match else None
