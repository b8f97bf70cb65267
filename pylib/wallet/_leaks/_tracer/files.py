"""Models of the file system's calls. A file is one place, named by its path."""

import io
import os
from collections.abc import Callable
from typing import Any

from .labels import Mark, merge, merge_all
from .operations import Model, Operation


class _File:
    """Stands for a path in the shadow heap."""


def _path(name: Any) -> str | None:
    is_path = isinstance(name, str | bytes | os.PathLike)
    return os.path.abspath(os.fsdecode(name)) if is_path else None


class Files:
    """`created` is told of each path that a request brings into being."""

    def __init__(self, created: Callable[[str], None]) -> None:
        self._created = created
        self._files: dict[str, _File] = {}
        self.models: dict[Any, Callable[[Operation], Model]] = {
            io.open: self._open,
            os.open: self._open_descriptor,
            os.mkdir: self._make_folder,
            **dict.fromkeys((os.stat, os.lstat, os.access), self._stat),
            **dict.fromkeys((os.listdir, os.scandir), self._list),
            **dict.fromkeys((os.rename, os.replace), self._rename),
        }

    def write(self, op: Operation, stream: Any, label: Mark) -> bool:
        """Note a write to `stream`, if that is an open file."""
        is_file = issubclass(type(stream), io.IOBase)
        path = _path(getattr(stream, "name", None)) if is_file else None
        if path:
            self._change(op, path, label)
        return bool(path)

    def _change(self, op: Operation, path: str, label: Mark) -> None:
        write = op.write(f"the file {path}", label)
        write.in_file = True
        op.heap.change(self._files.setdefault(path, _File()), write)

    def _open(self, op: Operation) -> Model:
        mode = set(op.argument(1, "mode", "r"))
        return self._opened(op, "file", bool(mode & {*"r+"}), bool(mode & {*"wax+"}), "w" in mode)

    def _open_descriptor(self, op: Operation) -> Model:
        flags = op.argument(1, "flags", 0)
        access = flags & os.O_ACCMODE
        return self._opened(
            op, "path", access != os.O_WRONLY, access != os.O_RDONLY, bool(flags & os.O_TRUNC)
        )

    def _opened(self, op: Operation, keyword: str, reads: bool, writes: bool, cuts: bool) -> Model:
        path = _path(op.argument(0, keyword))
        is_new = bool(path and not os.path.lexists(path)) and "dir_fd" not in op.keywords
        yield
        label = merge_all(op.marks)
        if path is None or not os.path.isfile(path):
            return label
        if is_new:
            self._created(path)
        if is_new or cuts:
            self._files.pop(path, None)
        if reads and path in self._files:
            label = merge(label, op.heap.items(self._files[path], op.site, None))
        if writes and (is_new or cuts):
            self._change(op, path, None)
        return label

    def _make_folder(self, op: Operation) -> Model:
        yield
        if (path := _path(op.argument(0, "path"))) and "dir_fd" not in op.keywords:
            self._created(path)
        return None

    def _stat(self, op: Operation) -> Model:
        yield
        path = _path(op.argument(0, "path"))
        if path in self._files and os.path.exists(path):
            return op.heap.extent(self._files[path], op.site, None)
        return None

    def _list(self, op: Operation) -> Model:
        yield
        folder = _path(op.argument(0, "path", "."))
        return merge_all(
            op.heap.extent(file, op.site, None)
            for path, file in list(self._files.items())
            if os.path.dirname(path) == folder and os.path.exists(path)
        )

    def _rename(self, op: Operation) -> Model:
        source, target = _path(op.argument(0, "src")), _path(op.argument(1, "dst"))
        is_new = bool(target and not os.path.lexists(target))
        yield
        if source in self._files and target:
            self._files[target] = self._files.pop(source)
            if is_new:
                self._created(target)
        return None
