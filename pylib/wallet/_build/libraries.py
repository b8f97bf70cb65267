"""Names the native code of a function or its packages that cannot be loaded in its zygote.

Nothing is refused: a file may be a plug-in or a speed-up that the function does without.
"""

import io
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from elftools.elf.elffile import ELFFile

from wallet._artifacts.archive import File, Tree
from wallet._build import debian
from wallet._build.cache import cached, content_key
from wallet._build.runtimes import Runtime
from wallet._errors import WalletError
from wallet._system.progress import note

_SURVEY = "libraries.json"
_SHOWN = 8
# Where a zygote has files that did not come with their dependencies, as Debian's do.
_INSTALLED = re.compile(r"(.*/)?(site-packages|dist-packages|node_modules)/|usr/local/")
_LIBRARY = re.compile(r"[\w.+-]{1,100}\.so[\w.-]{0,50}", re.ASCII)
_NATIVE = re.compile(r"\.(so|node)(\.[\d.]+)?$")
_EXTENSION = re.compile(r"(.*/)?\w+(?=\.((?:cp|pypy|abi3)[\w-]*\.)?(so|pyd)$)")
# The libraries whose package is not named after them.
_PACKAGES = {
    r"lib(gio|gmodule|gobject|gthread)-2\.0\.so\.0": "libglib2.0-0",
    r"lib(nssutil3|smime3|ssl3)\.so": "libnss3",
    r"lib(plc4|plds4)\.so": "libnspr4",
    r"libcrypto\.so\.3": "libssl3",
    r"libmpi\.so\.40": "libopenmpi3",
    r"libOpenCL\.so\.1": "ocl-icd-libopencl1",
    r"libz\.so\.1": "zlib1g",
}


def record(tree: Tree, folder: Path) -> None:
    """Write down in the `folder` of a zygote's image what its `tree` supplies and needs."""
    installed = {
        path[found.end() :]: member
        for path, member in tree.items()
        if (found := _INSTALLED.match(path))
    }
    survey = {"supplied": sorted(_supplied(tree)), "needed": _needed(installed)}
    (folder / _SURVEY).write_text(json.dumps(survey))


def note_unloadable(
    name: str, files: Mapping[str, Path], image: Path, runtime: Runtime, suite: str
) -> None:
    """Say what the function `name`, with its `files` and the zygote `image`, could not load."""
    own: Tree = {
        path: File(file, bool(file.stat().st_mode & 0o100)) for path, file in files.items()
    }
    zygote = json.loads(image.with_name(_SURVEY).read_text())
    supplied = {*zygote["supplied"], *_supplied(own)}
    needed = zygote["needed"] | _needed(own)
    if missing := {library: needed[library] for library in sorted(needed.keys() - supplied)}:
        note(_missing(name, missing, suite))
    if foreign := sorted(_foreign(files, runtime)):
        listed = "requirements.txt" if runtime.language == "python" else "package.json"
        note(
            f"{name} has native modules that are not for {runtime.name} on x86-64 Linux, and so "
            f"cannot be loaded: {_some(foreign)}. List their packages in {listed} in place of "
            "copies, or set the `runtime` that they were built for"
        )


def _missing(name: str, users: Mapping[str, str], suite: str) -> str:
    packages = {library: _package(library, suite) for library in users}
    text = f"the zygote of {name} lacks "
    text += _some([f"{library} (for {user})" for library, user in users.items()])
    if known := sorted(set(filter(None, packages.values()))):
        text += f". Unless they are optional, add `debian = {json.dumps(known)}` in wallet.toml"
    if unknown := [library for library, package in packages.items() if not package]:
        text += f". Wallet knows no package of Debian {suite} with {_some(unknown)}"
    return text


def _some(names: list[str]) -> str:
    return ", ".join(names[:_SHOWN]) + (
        f" and {len(names) - _SHOWN} more" if names[_SHOWN:] else ""
    )


def _package(library: str, suite: str) -> str | None:
    """The package with `library`, which by Debian's policy is named after it and its version."""
    for pattern, package in _PACKAGES.items():
        if re.fullmatch(pattern, library):
            return package
    stem, _, version = library.lower().replace("_", "-").partition(".so")
    stems = (stem, re.sub(r"-(?=\d)", "", stem))
    names = [each + version.replace(".", dash, 1) for each in stems for dash in ("", "-")]

    def look(folder: Path) -> None:
        known = debian.existing(suite, names)
        (folder / "name").write_text(next((name for name in names if name in known), ""))

    with suppress(WalletError):  # the index cannot be fetched
        return (cached("libraries", content_key(suite, *names), look) / "name").read_text() or None
    return None


def _supplied(tree: Tree) -> set[str]:
    """Wherever a library is, a run path or an earlier import may lead to it."""
    return {name for path in tree if ".so" in (name := path.rpartition("/")[2])}


def _needed(tree: Tree) -> dict[str, str]:
    """The libraries that files of `tree` link to and that none of them is, each with one user."""
    needed: dict[str, str] = {}
    sonames = set()
    for path, member in sorted(tree.items()):
        if isinstance(member, File) and (member.executable or _NATIVE.search(path)):
            names, soname = _links(member)
            sonames.add(soname)
            # A package may have a build for Alpine Linux beside the one that is loaded here.
            if not any(re.match(r"libc\.(musl|so$)", name) for name in names):
                needed = dict.fromkeys(filter(_LIBRARY.fullmatch, names), path) | needed
    return {name: path for name, path in needed.items() if name not in sonames}


def _links(file: File) -> tuple[list[str], str | None]:
    """The libraries that an x86-64 ELF file needs, and its own name as a library."""
    with _open(file) as stream:
        if not _is_ours(stream):
            return [], None
        with suppress(Exception):  # on a damaged file pyelftools fails in many ways
            segments = ELFFile(stream).iter_segments("PT_DYNAMIC")
            tags = [tag for segment in segments for tag in segment.iter_tags()]  # type: ignore[attr-defined]
            names = [tag.needed for tag in tags if tag["d_tag"] == "DT_NEEDED"]
            return names, next((tag.soname for tag in tags if tag["d_tag"] == "DT_SONAME"), None)
    return [], None


def _open(file: File) -> BinaryIO:
    return file.content.open("rb") if isinstance(file.content, Path) else io.BytesIO(file.content)


def _is_ours(stream: BinaryIO) -> bool:
    """Whether it starts as a 64-bit ELF file for x86-64, of System V's or Linux's ABI."""
    return bool(re.match(rb"\x7fELF\x02\x01.[\x00\x03].{10}\x3e\x00", stream.read(20), re.DOTALL))


def _foreign(files: Mapping[str, Path], runtime: Runtime) -> Iterator[str]:
    """The native modules among `files` that have no counterpart which `runtime` can load."""
    tags = (None, "abi3.", f"cpython-{runtime.version.replace('.', '')}-x86_64-linux-gnu.")
    modules: dict[str, list[tuple[str, bool]]] = {}
    for path, file in files.items():
        if runtime.language == "python" and (match := _EXTENSION.match(path)):
            module, fits = match[0], match[2] in tags and match[3] == "so"
        elif runtime.language == "nodejs" and PurePosixPath(path).suffix == ".node":
            module, fits = "", True  # its counterpart may be in any other package
        else:
            continue
        with file.open("rb") as stream:
            modules.setdefault(module, []).append((path, fits and _is_ours(stream)))
    for builds in modules.values():
        if not any(fits for _, fits in builds):
            yield builds[0][0]
