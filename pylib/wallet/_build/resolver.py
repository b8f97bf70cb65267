"""Asks uv which releases a function's requirements come to, and picks each one's file.

uv is not told that only wheels will do, or it would go back to old releases until it found some.
"""

import hashlib
import re
import tempfile
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.markers import Marker
from packaging.tags import Tag, compatible_tags, cpython_tags
from packaging.utils import canonicalize_name, parse_wheel_filename

from wallet._build import pyproject, runtimes, uv
from wallet._build.cpython import Interpreter
from wallet._build.requirements import UV_LOCK, Requirements
from wallet._errors import WalletError
from wallet._system.progress import note

_UNBUILT = re.compile(r"Failed to (?:download and )?build `([\w.-]+)(?:==([^`]+)| @ ([^`]+))`")
_UNFIT = re.compile(r"Because ([\w.-]+)==(\S+) has no wheels with a matching")
_PYTHONS = [runtime for runtime in runtimes.OFFERED.values() if runtime.language == "python"]
_UNREACHABLE = "cannot reach the package index: check the network, and the settings of pip and uv"


@dataclass(frozen=True)
class File:
    """A wheel or a source archive. Its `url` may hold a password."""

    name: str
    url: str
    sha256: str

    @property
    def tags(self) -> frozenset[Tag]:
        return parse_wheel_filename(self.name)[3] if self.name.endswith(".whl") else frozenset()


@dataclass(frozen=True)
class Release:
    """One version of a package, and its files."""

    name: str
    version: str
    files: tuple[File, ...]

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()

    def wheel(self, tags: Sequence[Tag]) -> File | None:
        """The wheel that suits best an interpreter with those `tags`."""
        by_tag = {tag: file for file in self.files for tag in file.tags}
        return next((by_tag[tag] for tag in tags if tag in by_tag), None)

    @property
    def source(self) -> File | None:
        return next((file for file in self.files if not file.name.endswith(".whl")), None)


class NoWheel(Exception):
    """The resolution has come to a `release` that has no wheel. `user` depends on it."""

    def __init__(self, release: Release, user: str | None = None) -> None:
        self.release, self.user = release, user


def releases(python: Interpreter, requirements: Requirements) -> list[Release]:
    """Today's releases for `requirements` and all that they depend on, or those that they lock."""
    try:
        return _listed(python, requirements)
    except uv.Failure as failure:
        if uv.REFUSAL in str(failure) and (unbuilt := _UNBUILT.search(str(failure))):
            name, version, url = unbuilt.groups()
            user = re.search(r"included because `([^`]+)` \(v([^)]+)\)", str(failure))
            if version:
                release = look_up(python, requirements, name, version)
            else:
                release = _release({"name": name, "archive": {"url": url}}, requirements, Path())
            raise NoWheel(release, user and f"{user[1]} {user[2]}") from failure
        if unfit := _UNFIT.search(failure.gist):
            raise NoWheel(Release(unfit[1], unfit[2], ())) from failure
        raise explain(failure, requirements) from failure


def note_passed_over(
    python: Interpreter, requirements: Requirements, taken: Sequence[Release]
) -> None:
    """Name the releases that uv, like pip, has passed over for having only wheels that do not fit.

    They show in a resolution for all platforms, where there is one.
    """
    if requirements.kind in ("uv.lock", "pylock") or not requirements.file:
        return
    # A pin may rule out the older Pythons.
    for series in sorted(runtime.series for runtime in _PYTHONS):
        with suppress(WalletError):
            flags = ["--universal", "--python-version={}.{}".format(*series)]
            for release in _listed(python, requirements, flags=flags):
                is_unfit = not release.source and not release.wheel(uv.target(python).tags)
                if is_unfit and str(release) not in map(str, taken):
                    problem = _lack(python, release, None, [release])
                    note(f"{requirements.file} gets older releases, because {problem}")
            return
    note(f"{requirements.file} may get older releases, where the newest have no wheel that fits")


def look_up(python: Interpreter, requirements: Requirements, name: str, version: str) -> Release:
    """One release with the files that may suit `python`, from where `requirements` look for it."""
    try:
        for release in _listed(python, requirements, f"{name}=={version}"):
            if release.name == name:
                return release
    except uv.Failure as failure:
        raise explain(failure, requirements) from failure
    raise requirements.blame(f"{name} {version} is not among its packages")


def explain(failure: uv.Failure, requirements: Requirements) -> WalletError:
    """The error for a user whose `requirements` uv has failed on."""
    if re.search(r"error sending request|Request failed after", str(failure)):
        return requirements.blame(_UNREACHABLE)
    if uv.REFUSAL in str(failure):
        what = re.search(r"Failed to [\w ]+ `([^`]+)`", str(failure))
        return requirements.blame(
            f"only its build knows what {what[1] if what else 'a requirement'} is, and "
            f"{uv.REFUSAL} for that. Name a project by its plain path, or make a wheel of it"
        )
    if "Required uv version" in str(failure):
        return requirements.blame(
            f"{failure.gist.partition('. Update')[0]}, which is Wallet's: widen `required-version`"
        )
    gist = failure.gist.removeprefix("No solution found when resolving dependencies: ")
    hints = re.findall(r"^hint: (.+)", str(failure), re.MULTILINE)
    return requirements.blame(" ".join([gist, *hints[:2]]))


def refusal(python: Interpreter, requirements: Requirements, missing: NoWheel) -> WalletError:
    """The error that names a package without a wheel, and what the user can do."""
    release, listings = missing.release, [missing.release]
    if release.version and requirements.kind in ("lines", "project"):
        alone = Requirements(options=requirements.options, root=requirements.folder)
        for runtime in _PYTHONS:
            with suppress(WalletError):
                flags = ["--no-universal", f"--python-version={runtime.version}"]
                listings += _listed(python, alone, f"{release.name}=={release.version}", flags)
    problem = _lack(python, release, missing.user, listings)
    if not release.source:
        return requirements.blame(problem)
    if not requirements.file:
        return requirements.blame(f"{problem}. It is a tool of a build from source")
    if release.source.sha256 and not requirements.build_from_source:
        return requirements.blame(f"{problem}. {uv.BUILD_ADVICE}")
    return requirements.blame(f"{problem}. Make one with `pip wheel`, and give its path")


def _lack(python: Interpreter, release: Release, user: str | None, listings: list[Release]) -> str:
    """Say that `release` has no wheel, and for which other runtimes its `listings` have one."""
    target = uv.target(python)
    platforms = list(dict.fromkeys(tag.platform for tag in target.tags if tag.platform != "any"))
    others = [
        f'`runtime = "{runtime.name}"`'
        for runtime in _PYTHONS
        if runtime.name != target.runtime
        and any(listing.wheel(_tags(runtime.series, platforms)) for listing in listings)
    ]
    needed = f", which {user} needs," if user else ""
    problem = f"{release}{needed} has no wheel for {target.runtime} on x86-64 Linux"
    return f"{problem}. It has one for {' or '.join(others)}" if others else problem


def _tags(version: tuple[int, ...], platforms: list[str]) -> list[Tag]:
    name = "cp{}{}".format(*version)
    return [*cpython_tags(version, [name], platforms), *compatible_tags(version, name, platforms)]


def _listed(
    python: Interpreter, requirements: Requirements, only: str = "", flags: Sequence[str] = ()
) -> list[Release]:
    root = requirements.root or Path()
    if requirements.kind == "pylock":
        text = requirements.settings[0]
    elif requirements.kind == "uv.lock":
        text = _export(python, requirements)
    else:
        text, root = _compile(python, requirements, only, flags)
    try:
        document = tomllib.loads(text)
        groups = frozenset(document.get("default-groups", []))
        markers: dict[str, Any] = uv.target(python).markers | {"dependency_groups": groups}
        packages = [
            package
            for package in document.get("packages", [])
            if "marker" not in package or Marker(package["marker"]).evaluate(markers, "lock_file")
        ]
        own = {project.name for project in requirements.projects}
        packages = [package for package in packages if package["name"] not in own]
        return [_release(package, requirements, root) for package in packages]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise requirements.blame(f"it is not a lock file of packages: {error!r}") from error


def _compile(
    python: Interpreter, requirements: Requirements, only: str, flags: Sequence[str]
) -> tuple[str, Path]:
    """A pylock.toml for `requirements`, and the folder that its paths start from.

    With `only`, it has that requirement too, but no package's dependencies.
    """
    inputs = [requirements.file.absolute()] if requirements.file else []
    lines = [only]
    # uv cannot be told to overlook that option, so it gets the lines without it.
    is_flat = not inputs or any(option == "--only-binary" for option, _ in requirements.options)
    if is_flat:
        inputs, lines = [], [only, *requirements.wanted]
    # uv would build a project to learn its version, but reads its dependencies if asked for those.
    apart = [project for project in requirements.projects if only or project.version is None]
    inputs += [project.folder / pyproject.FILE for project in apart]
    lines += [line for project in apart for line in project.optional_dependencies]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        (scratch / "own.txt").write_text("\n".join(project.name for project in apart))
        constraints = requirements.constraints if is_flat else []
        (scratch / "constraints.txt").write_text("\n".join(constraints), "utf-8")
        arguments: list[str | Path] = ["compile", "--quiet", "--build", "--no-header"]
        arguments += [*(flags or ["--no-universal"]), *["--no-deps"] * bool(only)]
        arguments += ["--excludes", scratch / "own.txt", "-c", scratch / "constraints.txt"]
        arguments += ["--output-file", scratch / "pylock.toml", *dict.fromkeys(inputs)]
        uv.pip(python, arguments, lines, requirements)
        return (scratch / "pylock.toml").read_text("utf-8"), scratch


def _export(python: Interpreter, requirements: Requirements) -> str:
    """A pylock.toml of what uv.lock pins, once that is known to be up to date."""
    arguments = ["export", "--format=pylock.toml", "--no-default-groups", "--offline"]
    try:
        return uv.run(python, [*arguments, "--locked"], requirements.folder, indexes=False)
    except uv.Failure as failure:
        # What is wrong apart from its age shows without that check.
        uv.run(python, [*arguments, "--frozen"], requirements.folder, indexes=False)
        if re.search(r"Python requirement|Failed to parse", failure.gist):
            raise
        raise requirements.blame(
            f"{UV_LOCK} is out of date with {pyproject.FILE} or uv's settings: run `uv lock`"
        ) from failure


def _release(package: dict[str, Any], requirements: Requirements, root: Path) -> Release:
    """The release that an entry of a pylock.toml describes."""
    entries = [*package.get("wheels", []), *filter(None, map(package.get, ("sdist", "archive")))]
    files = tuple(_file(entry, root) for entry in entries)
    release = Release(canonicalize_name(package["name"]), package.get("version", ""), files)
    if "vcs" in package or any(file.url.startswith("git+") for file in files):
        raise requirements.blame(
            f"{release.name} comes from a Git repository, which may be private, and a zygote is "
            "public. Copy it into the app's folder and name its path, or make a wheel of it"
        )
    if "directory" in package:
        raise requirements.blame(f"Wallet cannot tell which folder holds the project {release}")
    return release


def _file(entry: dict[str, Any], root: Path) -> File:
    url = entry.get("url") or (root / entry["path"]).resolve().as_uri()
    path = Path(unquote(urlsplit(url).path))
    sha256 = entry.get("hashes", {}).get("sha256", "")
    if not sha256 and url.startswith("file:"):
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    name = entry.get("name", path.name)
    if not re.fullmatch(r"[\w.+!@-]+ ([0-9a-f]{64})?", f"{name} {sha256}", re.ASCII):
        raise ValueError(f"{name[:100]} has a malformed name or hash")
    return File(name, url, sha256)
