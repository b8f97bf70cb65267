"""Packs the modules of the user's own projects at the top of a function, as if installed there."""

from collections.abc import Callable, Sequence
from pathlib import Path

from wallet._build import handler_names, pyproject
from wallet._build.cache import cached, content_key
from wallet._build.function import Selection
from wallet._build.pyproject import LocalProject
from wallet._errors import WalletError


def src(folder: Path) -> Path:
    """Where the modules of `folder` are, which is in src/ if it is a project laid out so."""
    is_so = (folder / pyproject.FILE).is_file() and (folder / "src").is_dir()
    return folder / "src" if is_so else folder


def root_of(folder: Path, handler: str) -> Path:
    """The folder from which the name of a function's `handler` starts."""
    files = handler_names.files(handler)
    roots = (root for root in (folder, src(folder)) for file in files if (root / file).is_file())
    return next(roots, folder)


def add(
    selection: Selection,
    path: Path,
    main: str,
    projects: Sequence[LocalProject],
    select: Callable[[Path], Selection],
) -> None:
    """Add `projects` to the `selection` of the function at `path`, whose handler is in `main`.

    `select` says what to pack of a module that lies outside `path`.
    """
    top = path.resolve()
    own = Selection(dict(selection.files), dict(selection.left_out))
    if path.is_dir() and not (path / main).exists() and top not in (p.folder for p in projects):
        projects = [*projects, LocalProject(top, {})]  # its handler is in src/
    for project in projects:
        for module in project.modules if project.is_package or project.folder == top else ():
            if (target := module.resolve()).is_relative_to(top) and target != top:
                place, found = f"{target.relative_to(top).as_posix()}/", own
            else:
                place, found = "" if module.is_dir() else f"{module.name}/", select(module)
            for name, file in found.files.items():
                if f"{name}/".startswith(place):
                    _add(selection, _moved(name, place, module), file)
            for name, why in found.left_out.items():
                if name.startswith(place):
                    selection.left_out.setdefault(_moved(name, place, module), why)
        if project.is_package and project.version:
            info = f"{project.name.replace('-', '_')}-{project.version}.dist-info"
            selection.files.setdefault(f"{info}/METADATA", _metadata(project))


def _moved(name: str, place: str, module: Path) -> str:
    return f"{module.name}/{name[len(place) :]}".removesuffix("/")


def _add(selection: Selection, name: str, file: Path) -> None:
    if selection.files.setdefault(name, file).resolve() != file.resolve():
        raise WalletError(f"{selection.files[name]} and {file} would both be imported as {name}")


def _metadata(project: LocalProject) -> Path:
    """What `importlib.metadata.version` reads."""
    text = f"Metadata-Version: 2.1\nName: {project.name}\nVersion: {project.version}\n"

    def write(folder: Path) -> None:
        (folder / "METADATA").write_text(text, "utf-8")

    return cached("metadata", content_key(text), write) / "METADATA"
