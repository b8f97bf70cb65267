"""Models of the file system's calls. A file is one place, named by its path."""

import io
import os
import sqlite3
from collections.abc import Callable
from typing import Any

from .labels import Mark, merge, merge_all
from .ledger import Write
from .operations import Model, Operation


class _File:
    """Stands for a path in the shadow heap."""


def _path(name: Any) -> str | None:
    """The path that a name or a descriptor stands for."""
    if type(name) is int:
        name = f"/proc/self/fd/{name}"
    is_path = isinstance(name, str | bytes | os.PathLike)
    return os.path.realpath(os.fsdecode(name)) if is_path else None


def _place(path: str) -> str:
    return f"the file {path}"


class Files:
    """`created` is told of each path that a request brings into being."""

    def __init__(self, created: Callable[[str], None]) -> None:
        self._created = created
        self._files: dict[str, _File] = {}
        self.models: dict[Any, Callable[[Operation], Model]] = {
            io.open: self._open,
            os.open: self._open_descriptor,
            sqlite3.connect: lambda op: self._opened(op, "database", ""),
            **dict.fromkeys((os.write, os.pwrite, os.writev, os.sendfile), self._write_descriptor),
            os.mkdir: self._make_folder,
            **dict.fromkeys((os.stat, os.lstat, os.access), self._stat),
            **dict.fromkeys((os.listdir, os.scandir), self._list),
            **dict.fromkeys((os.rename, os.replace), self._rename),
        }

    def locate(self, op: Operation, name: Any, label: Mark) -> tuple[object, Write] | None:
        """If `name` is a file's, what stands for that, and a write of `label` to it."""
        path = _path(name)
        if path is None or not os.path.isfile(path):
            return None
        write = op.write(_place(path), label)
        write.in_file = True
        return self._files.setdefault(path, _File()), write

    def write(self, op: Operation, name: Any, label: Mark) -> None:
        if located := self.locate(op, name, label):
            op.heap.change(*located)

    def _write_descriptor(self, op: Operation) -> Model:
        # The descriptor that `sendfile` reads from has the label of its file.
        label = op.everything(1)
        yield
        self.write(op, op.argument(0, "out_fd"), label)
        return None

    def _open(self, op: Operation) -> Model:
        mode = op.argument(1, "mode", "r")
        # Wrapping a descriptor does nothing to its file.
        return self._opened(op, "file", "" if type(op.argument(0, "file")) is int else mode)

    def _open_descriptor(self, op: Operation) -> Model:
        flags = op.argument(1, "flags", 0)
        mode = "r" * (flags & os.O_ACCMODE != os.O_WRONLY)
        mode += "w" * bool(flags & os.O_TRUNC) + "a" * bool(flags & os.O_APPEND)
        return self._opened(op, "path", mode)

    def _opened(self, op: Operation, keyword: str, mode: str) -> Model:
        path = _path(op.argument(0, keyword))
        is_new = bool(path and not os.path.lexists(path)) and "dir_fd" not in op.keywords
        yield
        label = merge_all(op.marks)
        if path is None or not os.path.isfile(path):
            return label
        if is_new:
            self._created(path)
        if is_new or "w" in mode:
            self._files.pop(path, None)
        if ("r" in mode or "+" in mode) and path in self._files:
            label = merge(label, op.heap.items(self._files[path], op.site, None))
        # What is then written may come from native code that has no model.
        if is_new or "w" in mode or "a" in mode:
            self.write(op, path, None)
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
            for write in op.heap.changes(self._files[target]):
                write.place = _place(target)
            if is_new:
                self._created(target)
        return None
