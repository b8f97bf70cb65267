"""Builds a wheel from a package's source archive, in a sandbox and from pinned tools.

uv fetches the source and the tools. Only the build itself runs the package's code.
"""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version

from wallet._build import conda, cpython, debian, packages, pyproject, rootfs, sandbox, uv, wheels
from wallet._build.cache import cached, content_key
from wallet._build.cpython import Interpreter
from wallet._build.requirements import Requirements
from wallet._build.resolver import File, Release
from wallet._build.toml_file import TomlFile
from wallet._build.wheels import Source, Wheel
from wallet._errors import WalletError
from wallet._system.home import home
from wallet._system.progress import note, step
from wallet._system.text import read_text

_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".pyx")
_TOOLCHAIN = ("g++", "gcc", "libc6-dev", "make", "pkgconf")
_PROGRAMS = ("bash", "diffutils", "findutils", "grep", "mawk", "perl-base", "sed")
# Debian's maintainer scripts would have made these links.
_ALTERNATIVES = {"awk": "mawk", "c++": "g++", "cc": "gcc"}
_ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "HOME": "/tmp",
    "LANG": "C.UTF-8",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONHASHSEED": "0",
    "SOURCE_DATE_EPOCH": "315532800",  # 1980, the earliest time in a wheel
    # Debugging information would name temporary folders.
    **dict.fromkeys(("CFLAGS", "CXXFLAGS"), "-O2 -g0"),
    **{"CC": "gcc", "CXX": "g++", "LDSHARED": "gcc -shared", "LDCXXSHARED": "g++ -shared"},
}
# The two hooks of PEP 517.
_HOOK = """
import json, os, pkgutil, sys
hook, backend, *path = sys.argv[1:]
os.chdir("source")
sys.path[:0] = map(os.path.abspath, path)
backend = pkgutil.resolve_name(backend)
if hook == "build":
    backend.build_wheel("/build/out")
else:
    needs = getattr(backend, "get_requires_for_build_wheel", list)()
    with open("/build/out/needs", "w") as file:
        json.dump(list(needs), file)
"""
_LEGACY = {"requires": ["setuptools"], "build-backend": "setuptools.build_meta:__legacy__"}


@dataclass(frozen=True)
class Builder:
    """Builds wheels for the zygote that has the packages `base` and `runtime`."""

    base: Sequence[debian.Package]
    runtime: Sequence[conda.Package]
    requirements: Requirements

    @property
    def _python(self) -> Interpreter:
        return cpython.install(self.base, self.runtime)

    @property
    def _for_tools(self) -> Requirements:
        return Requirements(options=self.requirements.options, root=self.requirements.folder)

    def build(self, release: Release, archive: File) -> tuple[Wheel, Path]:
        """The pin and the file of a wheel of `release`, which is built once, with today's tools."""
        sandbox.require()

        def build(folder: Path) -> None:
            with self._source(release.name, archive) as tree:
                source = self._with_tools(Source(archive.name, archive.sha256, (), ()), tree)
                wheel = self._wheel(source, tree, folder)
            if (wheel.name, Version(wheel.version)) != (release.name, Version(release.version)):
                raise self.requirements.blame(f"the source of {release} builds {wheel.file}")
            (folder / "pin").write_text(json.dumps(asdict(wheel)))

        key = content_key(Path(__file__), archive.sha256, self._python.root.name)
        folder = cached("built-wheels", key, build)
        wheel = wheels.from_lock(json.loads((folder / "pin").read_text()), dict)
        wheels.unpacked(self._python, wheel, (folder / wheel.file).as_uri, self._for_tools)
        note(f"{release} is built from source, and goes into the zygote, which is public")
        return wheel, folder / wheel.file

    def rebuild(self, wheel: Wheel, source: Source) -> None:
        """Put the pinned `wheel` into the cache, if it is not there."""

        def url() -> str:
            if not self.requirements.build_from_source:
                raise self.requirements.blame(
                    f"wallet.lock pins {wheel.name} {wheel.version} as built from source. "
                    f"{uv.BUILD_ADVICE}"
                )
            sandbox.require()
            file = wheels.find(self._python, wheel, source.sdist, source.sha256, self.requirements)
            with self._source(wheel.name, file) as tree:
                if self._wheel(source, tree, Path(scratch)) != wheel:
                    raise self.requirements.blame(
                        f"the build of {wheel.name} does not give the wheel that wallet.lock pins, "
                        "so it is not reproducible. `wallet build --update` pins this machine's"
                    )
            return Path(scratch, wheel.file).as_uri()

        with tempfile.TemporaryDirectory() as scratch:
            wheels.unpacked(self._python, wheel, url, self._for_tools)

    @contextmanager
    def _source(self, name: str, archive: File) -> Iterator[Path]:
        """The checked and unpacked `archive`."""
        with tempfile.TemporaryDirectory(dir=home("cache").absolute()) as scratch:
            tree = Path(scratch, "source")
            try:
                keep = {uv.KEEP_SOURCE: str(tree)}
                wheels.put(self._python, name, archive, Path(scratch), self.requirements, env=keep)
            except WalletError:
                if not tree.exists():
                    raise
            if not tree.exists():
                raise self.requirements.blame(f"cannot build {archive.name}: make a wheel of it")
            for path in tree.rglob("*"):
                if not path.is_symlink():  # a wheel records the modes, which follow the umask
                    path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
            yield tree

    def _with_tools(self, source: Source, tree: Path) -> Source:
        """`source`, with today's versions of all that its `tree` needs to be built."""
        base = tuple(self.base)
        if any(path.suffix in _COMPILED for path in tree.rglob("*")):
            headers = [] if self.runtime else [f"libpython{self._python.version}-dev"]
            base = rootfs.resolve([*(p.name for p in base), *_TOOLCHAIN, *_PROGRAMS, *headers])
        needs = _build_system(tree).get("requires", [])
        source = replace(source, debian=base, tools=self._tools(source, needs))
        with self._run("ask", source, tree) as out:
            more = json.loads(read_text(_own_file(out / "needs")))
        return replace(source, tools=self._tools(source, [*needs, *more])) if more else source

    def _tools(self, source: Source, needs: Sequence[str]) -> tuple[Wheel, ...]:
        try:
            parsed = [Requirement(line) for line in needs]
        except (ValueError, TypeError) as error:
            raise WalletError(f"{source.sdist} names its build tools wrongly: {error}") from error
        if any(requirement.url for requirement in parsed):
            raise WalletError(f"{source.sdist} wants a build tool from a URL: make a wheel of it")
        wanted = replace(self._for_tools, wanted=[" ".join(str(each).split()) for each in parsed])
        return tuple(sorted(packages.resolve(self._python, wanted), key=lambda tool: tool.file))

    def _wheel(self, source: Source, tree: Path, folder: Path) -> Wheel:
        """Build `tree`, and leave its wheel in `folder`."""
        with step(f"building {source.sdist}"), self._run("build", source, tree) as out:
            built = next(out.glob("*.whl"), out / "no wheel")
            file = Path(shutil.copyfile(_own_file(built), folder / built.name))
        with file.open("rb") as stream:
            return Wheel(
                file.name, hashlib.file_digest(stream, "sha256").hexdigest(), source=source
            )

    @contextmanager
    def _run(self, hook: str, source: Source, tree: Path) -> Iterator[Path]:
        """Call a hook of the build on a copy of `tree`. Gives the folder of its results."""
        python, system = cpython.install(source.debian, self.runtime), _build_system(tree)
        with tempfile.TemporaryDirectory(dir=tree.parent) as scratch:
            root, work = Path(scratch, "root"), Path(scratch, "work")
            wheels.link_tree(python.root, root)
            for tool in source.tools:
                wheels.link_tree(wheels.install(self._python, tool, self._for_tools), root)
            links = _ALTERNATIVES | dict.fromkeys(("python", "python3"), f"/{python.program}")
            for name, target in links.items():
                if not (root / "usr/bin" / name).is_symlink():
                    (root / "usr/bin" / name).symlink_to(target)
            shutil.copytree(tree, work / "source", symlinks=True)
            (work / "out").mkdir()
            backend = [system.get("build-backend", _LEGACY["build-backend"])]
            arguments = [hook, *map(str, [*backend, *system.get("backend-path", [])])]
            try:
                command = [f"/{python.program}", "-Pc", _HOOK, *arguments]
                sandbox.run(root, work, command, _ENVIRONMENT)
            except WalletError as error:
                raise self.requirements.blame(
                    f"cannot build {source.sdist}. The sandbox has no network, and the libraries "
                    f"and headers of `debian` in wallet.toml; {error}"
                ) from error
            yield work / "out"


def _build_system(tree: Path) -> dict[str, Any]:
    file = tree / pyproject.FILE
    found = TomlFile(_own_file(file)).tables.get("build-system") if file.exists() else None
    return found if isinstance(found, dict) else _LEGACY


def _own_file(path: Path) -> Path:
    """`path`, which a package has made, unless it leads elsewhere on this machine."""
    if path.is_symlink() or path.parent.is_symlink() or not path.is_file():
        raise WalletError(f"the build has left no file {path.name}")
    return path
