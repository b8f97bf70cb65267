"""Root file systems for the baselines: a function's own zygote, as files on a disk."""

import os
import shutil
import tempfile
from pathlib import Path

from wallet._artifacts.archive import File, Link, Tree
from wallet._build import cpython, gramine, gramine_install, gramine_manifest, zygote
from wallet._build.lock import Lock
from wallet._build.project import Source
from wallet._build.requirements import Requirements
from wallet._system.tools import run

_HERE = Path(__file__).parent
_APPLICATION = "baseline"
GRAMINE_DIRECT = gramine.command(_APPLICATION)


def write(source: Source, root: Path) -> None:
    """Fill the new folder `root` with the zygote of `source`, the function and the server."""
    recipe, lock = source.recipe, Lock(None, write=False, update=False)
    assert isinstance(recipe, zygote.Recipe)
    pins = lock.pins(recipe)
    root.mkdir(parents=True)
    (root / "function").mkdir()
    main = f"{source.handler.partition('.')[0]}.py"
    for name, file in source.selection.files.items():
        _copy(file, root / "function" / ("function.py" if name == main else name))
    _copy(_HERE / "baseline_storage.py", root / "function/storage.py")
    _copy(_HERE / "baseline.py", root / "baseline.py")
    recipe.compile(pins, root)

    # A zygote has `cryptography` only for storage, and a baseline needs it for every request.
    with_cipher = zygote.Recipe(Requirements(), storage=True, runtime=recipe.runtime)
    with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
        tree = with_cipher._root(lock.pins(with_cipher), Path(scratch, "cipher"))
        tree |= recipe._root(pins, Path(scratch, "own"))
        if source.settings.libos == "gramine":
            python = cpython.install(pins.debian, pins.conda).program
            added = gramine_manifest.check(source.settings.gramine)
            tree = _with_gramine(tree, python, added, Path(scratch, "gramine"))
        _link(tree, root)


def _with_gramine(tree: Tree, python: str, added: gramine_manifest.Settings, scratch: Path) -> Tree:
    """With a Gramine zygote's files and settings, and a manifest for `GRAMINE_DIRECT`."""
    installed = gramine_install.find()
    server = [f"/{python}", "-Xutf8", "-c", "import baseline; baseline.gramine()"]
    manifest = gramine_manifest.write(server, (), added | {"fs.start_dir": "/"})
    tree = gramine.with_files(tree, installed) | {f"{_APPLICATION}.manifest": File(manifest)}
    # They may lie on another file system, to which there can be no link.
    for name, member in tree.items():
        content = member.content if isinstance(member, File) else None
        if isinstance(content, Path) and content.is_relative_to(installed.folder):
            _copy(content, scratch / name)
            (scratch / name).chmod(0o755)
            tree[name] = File(scratch / name)
    return tree


def size(folder: Path) -> int:
    """Bytes enough for a file system that holds `folder`. It is sparse, so more costs nothing."""
    return 2 * int(run("du", "-sB1", folder).split()[0]) + (1 << 30)


def make_ext4(folder: Path, disk: Path, offset: int, length: int) -> None:
    """Write a file system with the contents of `folder` into a part of the file `disk`."""
    options = ["-qF", "-t", "ext4", "-b", "4096", "-O", "^has_journal"]
    options += ["-E", f"offset={offset},nodiscard,lazy_itable_init=1"]
    run("/sbin/mke2fs", *options, "-d", folder, disk, f"{length >> 10}k")


def _copy(file: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(file, target)


def _link(tree: Tree, root: Path) -> None:
    """Hard links, so that the roots share their files on the disk and in the guest's memory."""
    for name, member in tree.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(member, Link):
            path.symlink_to(member.target)
        elif not isinstance(member, File):
            path.mkdir(exist_ok=True)
        elif isinstance(member.content, Path):
            os.link(member.content, path)
        else:
            path.write_bytes(member.content)
