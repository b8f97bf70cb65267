"""Packs a tree of files as the archive that the LibOS mounts (abi/src/image.rs).

The bytes depend on names, contents and the executable bit alone: not on times, owners or order.
"""

import io
import os
import shutil
import stat
import struct
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from wallet._errors import WalletError

MAGIC = b"WALLETAR"
VERSION = 1
PAGE_SIZE = 4096
HEADER = struct.Struct("<8sII")
ENTRY = struct.Struct("<IIIIQQ")
MAPPABLE_SIZE = 16 << 10


@dataclass(frozen=True)
class File:
    """A regular file: its bytes, or the file on this machine that has them."""

    content: bytes | memoryview | Path
    executable: bool = False


@dataclass(frozen=True)
class Link:
    """A symbolic link."""

    target: str


@dataclass(frozen=True)
class Folder:
    """A folder. Only an empty one needs to be listed."""


Member = File | Link | Folder
# The keys are relative paths, such as "usr/bin/python3".
Tree = dict[str, Member]


def scan(root: Path) -> Tree:
    """All that is under `root`. Links are kept, not followed."""
    tree: Tree = {}

    def visit(folder: str | Path, prefix: str) -> None:
        for entry in list(os.scandir(folder)):
            name = prefix + entry.name
            if entry.is_symlink():
                tree[name] = Link(os.readlink(entry))
            elif entry.is_dir():
                tree[name] = Folder()
                visit(entry.path, f"{name}/")
            else:
                tree[name] = File(Path(entry), bool(entry.stat().st_mode & stat.S_IXUSR))

    visit(root, "")
    return tree


def pack(tree: Mapping[str, Member], out: BinaryIO, first: Sequence[str] = ()) -> dict[str, int]:
    """Write the archive of `tree` at the position of `out`, which ends up after it.

    The data of the files `first` goes before all other, in that order. Returns the offset of each.
    """
    base = out.tell()
    paths, children = _breadth_first(tree)
    number = {path: index for index, path in enumerate(paths)}
    names = [os.fsencode(path.rpartition("/")[2]) for path in paths]
    names_offset = HEADER.size + ENTRY.size * len(paths)
    out.write(bytes(names_offset) + b"".join(names))

    extents = {}
    # Sources go last: only tracebacks read them, and they would dilute the chunks of bytecode.
    rest = sorted(set(paths) - set(first), key=lambda p: (p.endswith(".py"), os.fsencode(p)))
    for path in (*first, *rest):
        member = tree.get(path, Folder())
        if isinstance(member, Folder):
            inside = children[path]
            extents[path] = (number[inside[0]] if inside else 0, len(inside))
        else:
            extents[path] = _write_data(member, out, base)
    end = out.tell()

    out.seek(base)
    out.write(HEADER.pack(MAGIC, VERSION, len(paths)))
    for path, name in zip(paths, names, strict=True):
        mode, parent = _mode(tree.get(path, Folder())), number[path.rpartition("/")[0]]
        out.write(ENTRY.pack(names_offset, len(name), mode, parent, *extents[path]))
        names_offset += len(name)
    out.seek(end)
    return {path: extents[path][0] for path in first}


def _breadth_first(tree: Mapping[str, Member]) -> tuple[list[str], dict[str, list[str]]]:
    """Every path, implied folders included, in the order of the entries; and their children."""
    inside: dict[str, set[str]] = defaultdict(set)
    for path in tree:
        if {"", ".", ".."} & set(path.split("/")):
            raise WalletError(f"cannot pack {path!r}: it is not a plain relative path")
        while path:
            parent = path.rpartition("/")[0]
            if not isinstance(tree.get(parent, Folder()), Folder):
                raise WalletError(f"cannot pack {path}: {parent} is not a folder")
            inside[parent].add(path)
            path = parent
    paths, children = [""], {}
    for path in paths:
        children[path] = sorted(inside[path], key=os.fsencode)
        paths.extend(children[path])
    return paths, children


def _mode(member: Member) -> int:
    if isinstance(member, File):
        return stat.S_IFREG | (0o755 if member.executable else 0o644)
    return stat.S_IFLNK | 0o777 if isinstance(member, Link) else stat.S_IFDIR | 0o755


def _write_data(member: File | Link, out: BinaryIO, base: int) -> tuple[int, int]:
    """Append a file's data or a link's target, and return its offset and size."""
    content = member.content if isinstance(member, File) else os.fsencode(member.target)
    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as source:
        head = source.read(MAPPABLE_SIZE)
        alignment = PAGE_SIZE if len(head) == MAPPABLE_SIZE or head[:4] == b"\x7fELF" else 1
        out.write(bytes((base - out.tell()) % alignment))
        start = out.tell()
        out.write(head)
        shutil.copyfileobj(source, out)
    size = out.tell() - start
    out.write(bytes(-size % alignment))
    return start - base, size
