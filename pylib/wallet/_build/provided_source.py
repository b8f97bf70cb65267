"""Works out a function whose runtime is `provided`, and refuses settings that it cannot have."""

from collections.abc import Callable, Collection
from pathlib import Path

from wallet._build import config, provided, provided_program, runtimes
from wallet._build.function import Selection, select
from wallet._build.provided_program import NAME
from wallet._errors import WalletError
from wallet._system.progress import note

Blame = Callable[[str, str], WalletError]


def is_meant(path: Path, settings: config.Function, has_module: bool, blame: Blame) -> bool:
    """Without `runtime`, a module for Python or Node.js comes first: any folder may have both."""
    if settings.runtime is None:
        return not has_module and (provided_program.is_in(path) or _is_lone(path))
    try:
        return runtimes.named(settings.runtime) == runtimes.PROVIDED
    except WalletError as error:
        raise blame("runtime", str(error)) from error


def load(
    path: Path, settings: config.Function, blame: Blame, secret_files: Collection[Path]
) -> tuple[Selection, provided.Recipe]:
    """The files and the zygote of the function at `path`: a folder, or its `bootstrap` alone."""
    for key, problem in _refusals(settings).items():
        raise blame(key, problem)
    file = path / NAME if path.is_dir() else path
    is_go = not file.is_file() and provided_program.has_go_sources(path)
    if not is_go and not file.is_file():
        raise blame("path", provided_program.missing(path))

    selection = select(
        path, settings.include, settings.exclude, (), secret_files, settings.patterns
    )
    if not path.is_dir():
        selection.files = {NAME: selection.files[path.name]}
    if not is_go:
        if NAME not in selection.files:
            raise blame("path", f"{NAME} is left out: {selection.left_out[NAME]}")
        provided_program.check(file)
        built = file.stat().st_mtime
        if any(source.stat().st_mtime > built for source in path.glob("*.go") if source.is_file()):
            note(f"{file} is older than its sources. Delete it, and Wallet builds it each time")
    # Windows and most zip tools lose the executable bit.
    programs = (name for name, it in selection.files.items() if provided_program.is_program(it))
    selection.executable.update(programs)
    return selection, provided.Recipe(settings.debian, path if is_go else None)


def _is_lone(path: Path) -> bool:
    return path.name == NAME and path.is_file()


def _refusals(settings: config.Function) -> dict[str, str]:
    """Why the function cannot have what it has, by key."""
    checks = {
        "requirements": (
            settings.requirements is not None,
            f"Wallet installs only `debian` packages for a {NAME}: put others in its folder",
        ),
        "preload": (bool(settings.preload), f"a {NAME} has no modules that Wallet could load"),
        "storage": (
            settings.storage,
            f"only Wallet's libraries for Python and Node.js speak to storage, and a {NAME} has "
            "neither. Reach a store through `network`",
        ),
        "processes": (
            settings.processes < 2,
            f"a {NAME} needs at least 2: one for itself, and one that serves it the Runtime API",
        ),
        "snapshot_safe": (
            not {NAME, "*"}.issuperset(settings.snapshot_safe),
            f'Wallet cannot see into a {NAME}, so the only entry is "{NAME}", for its whole start',
        ),
        "warmup": (
            settings.warmup is not None and not settings.snapshot_safe,
            f"each request starts the {NAME} anew, so nothing of a warm-up would last. If all "
            f'requests may share what its start has made, set snapshot_safe = ["{NAME}"]',
        ),
    }
    return {key: problem for key, (is_wrong, problem) in checks.items() if is_wrong}
