"""Sets a zygote's files up so that scripts find their tools, and programs their libraries.

A lock file may pin packages that lack any of these, and the zygote then does without.
"""

import posixpath
import re
import shutil
import tempfile
from pathlib import Path

from wallet._artifacts.archive import File, Link, Tree
from wallet._build import conda
from wallet._system.tools import run

# What scripts count on in AWS Lambda's images. libc-bin has ldconfig, ldd and getconf.
PACKAGES = ("bash", "findutils", "gawk", "grep", "gzip", "libc-bin", "sed", "tar")
LIBRARY_INDEX = "etc/ld.so.cache"
# Lambda's `sh` is bash. Debian's maintainer scripts would have made the other links.
_COMMANDS = {"sh": "bash", "awk": "gawk", "which": "which.debianutils"}
# In the order in which the loader is to prefer them.
_LIBRARY_FOLDERS = (
    "lib/x86_64-linux-gnu",
    "usr/lib/x86_64-linux-gnu",
    "usr/lib",
    f"{conda.PREFIX}/lib",
)
_LIBRARY = re.compile(rf"({'|'.join(_LIBRARY_FOLDERS)})(/blas|/lapack)?/[^/]+\.so[.\d]*")
# conda-forge's find_library would give these names, which only a linker is meant to use.
_FOR_LINKING = re.compile(rf"{conda.PREFIX}/lib/(?!libpython)[^/]+\.so")


def set_up(root: Tree) -> Tree:
    """`root`, which has the files of packages, as it would be once they were installed."""
    versioned = {path.partition(".so.")[0] + ".so" for path in root if ".so." in path}
    root = _with_one_bin(root)
    for path in filter(_FOR_LINKING.fullmatch, versioned):
        root.pop(path, None)
    for name, program in _COMMANDS.items():
        if f"usr/bin/{program}" in root:
            root[f"usr/bin/{name}"] = Link(program)
    root["etc/mtab"] = Link("/proc/self/mounts")
    if isinstance(ldconfig := root.get("usr/sbin/ldconfig"), File):
        root[LIBRARY_INDEX] = File(_index_libraries(root, ldconfig))
    return root


def _with_one_bin(root: Tree) -> Tree:
    """`root` with the files of /bin and /sbin under /usr, and links in place of those folders."""
    merged: Tree = {}
    for path, member in root.items():
        if path.partition("/")[0] in ("bin", "sbin"):
            if isinstance(member, Link) and member.target.startswith(".."):
                member = Link(posixpath.normpath(f"/{path}/../{member.target}"))
            path = f"usr/{path}"
        # Some packages have a program in one folder, and a link to it in the other.
        if path not in merged or not isinstance(member, Link):
            merged[path] = member
    return merged | {"bin": Link("usr/bin"), "sbin": Link("usr/sbin")}


def _index_libraries(root: Tree, ldconfig: File) -> bytes:
    """What `ldconfig` writes for `root`. Python's `find_library` looks there."""
    with tempfile.TemporaryDirectory() as scratch:
        libraries = {path: root[path] for path in root if _LIBRARY.fullmatch(path)}
        for path, member in (libraries | {"etc/ldconfig": ldconfig}).items():
            (target := Path(scratch, path)).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(member, Link):
                target.symlink_to(member.target)
            elif isinstance(member, File) and isinstance(member.content, Path):
                shutil.copy(member.content, target)
        folders = [f"/{folder}" for folder in _LIBRARY_FOLDERS if folder in root]
        run(Path(scratch, "etc/ldconfig"), "-X", "-r", scratch, *folders)
        return Path(scratch, LIBRARY_INDEX).read_bytes()
