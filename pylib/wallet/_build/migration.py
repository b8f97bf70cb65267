"""Makes a prebuilt app of version 1 current, without its sources and with the same packages.

Its images hold a LibOS, a bootstrap and an I/O program that fit only the firmware of that version.
"""

import itertools
import mmap
import os
import stat
import struct
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wallet._artifacts import archive, prebuilt
from wallet._artifacts.archive import File, Folder, Link, Tree
from wallet._artifacts.built import BuiltApp, Zygote
from wallet._attestation.launch import firmware_measurement
from wallet._build import cpython, firmware, io_trustlet, nodejs, rootfs, runtimes, zygote
from wallet._build.image import write_image
from wallet._build.requirements import Requirements
from wallet._errors import VerificationError, WalletError
from wallet._formats.manifest import CHUNK_SIZE, read_manifest
from wallet._system.home import home
from wallet._system.progress import step

# Where version 1 put things. These stay as they are when the builder's change.
_INIT, _PRELOAD, _ROOTS = "etc/wallet/init", "etc/wallet/preload", "etc/wallet/roots.pem"
_PYTHON, _NODE = b"/usr/bin/python3.11\0", b"/usr/bin/node\0"
_PYTHON_BOOTSTRAP = "usr/local/lib/python3.11/dist-packages/_wallet"
_NODE_BOOTSTRAP = "usr/lib/wallet"
_NODE_INTERFACE = "node_modules/wallet/index.js"


def migrate(old: BuiltApp, output: Path) -> BuiltApp:
    """Write `old` to `output` for this machine's firmware, and return it as it is there.

    Nothing is written to `output`, which may be the folder of `old`, until every image is made.
    """
    built = firmware.locate()
    try:
        monitor = firmware_measurement(built.igvm.read_bytes())
        io = old.io and io_trustlet.zygote(_content(_files(old.io), _ROOTS))
        with tempfile.TemporaryDirectory(dir=home("cache")) as scratch:
            zygotes = {
                each: _remade(each, built.libos, Path(scratch, each.measurement.hex()))
                for each in dict.fromkeys(function.zygote for function in old.functions.values())
            }
            functions = {n: replace(f, zygote=zygotes[f.zygote]) for n, f in old.functions.items()}
            prebuilt.save(replace(old, functions=functions, monitors=(monitor,), io=io), output)
        return prebuilt.load(output)
    except OSError as error:
        raise WalletError(f"cannot migrate the app: {error}") from error


def _remade(old: Zygote, libos: Path, scratch: Path) -> Zygote:
    """The files of `old` under `libos`, with today's bootstrap for the runtime that it starts."""
    with step(f"making the zygote {old.measurement.hex()[:16]} again"):
        (bootstrap := scratch / "bootstrap").mkdir(parents=True)
        tree = _files(old)
        init, preload = _content(tree, _INIT), os.fsdecode(_content(tree, _PRELOAD)).splitlines()
        start: Sequence[str] = ()
        if init.startswith(_PYTHON):
            # Debian's own compiles the bootstrap, since no program of the app may run out here.
            recipe = zygote.Recipe(Requirements(), runtime=runtimes.PYTHON_3_11)
            python = cpython.install(recipe.resolve_debian(), ())
            tree = zygote.with_bootstrap(
                _without(tree, _PYTHON_BOOTSTRAP), preload, python, bootstrap
            )
            start = zygote.start_files(python)
        elif init.startswith(_NODE):
            # Otherwise a dependency has that name.
            if _content(tree, _NODE_INTERFACE) == _content(tree, f"{_NODE_BOOTSTRAP}/wallet.js"):
                tree = _without(tree, _NODE_INTERFACE)
            tree = nodejs.with_bootstrap(_without(tree, _NODE_BOOTSTRAP), preload)
        write_image(tree, libos, scratch / "image", rootfs.start_files(tree, start))
    return Zygote.of(scratch / "image")


def _without(tree: Tree, path: str) -> Tree:
    return {name: m for name, m in tree.items() if not f"{name}/".startswith(f"{path}/")}


def _content(tree: Tree, path: str) -> bytes:
    """That of a file that `_files` found, or nothing."""
    match tree.get(path):
        case File(memoryview() as content):
            return bytes(content)
    return b""


def _files(old: Zygote) -> Tree:
    """The root file system in an image. It is mapped, as it may have gigabytes."""
    with old.image.open("rb") as file:
        manifest = read_manifest(file)
        image = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    body = image[manifest.offset(0) : manifest.image_size]
    # The new image vouches for these bytes, so no monitor would ever notice that they had changed.
    if manifest.measurement != old.measurement or not all(
        manifest.matches(n, bytes(body[n * CHUNK_SIZE :][:CHUNK_SIZE]))
        for n in range(manifest.chunks)
    ):
        raise VerificationError(f"the zygote {old.image} has changed since it was built")
    try:
        return _unpack(body)
    except (ValueError, IndexError, struct.error) as error:
        raise WalletError(f"the zygote {old.image} has a damaged archive: {error}") from error


def _unpack(data: memoryview) -> Tree:
    """The tree of which `archive.pack` made `data`."""

    def part(offset: int, size: int) -> memoryview:
        if offset + size > len(data):
            raise ValueError("an entry points past its end")
        return data[offset : offset + size]

    magic, version, count = archive.HEADER.unpack_from(data)
    if (magic, version) != (archive.MAGIC, archive.VERSION):
        raise ValueError("its header is unknown")
    entries = archive.ENTRY.iter_unpack(part(archive.HEADER.size, count * archive.ENTRY.size))
    tree: Tree = {}
    prefixes = [""]  # of the first entry, which is the root; a folder comes before what it holds
    for name, length, mode, parent, offset, size in itertools.islice(entries, 1, None):
        path = prefixes[parent] + os.fsdecode(bytes(part(name, length)))
        prefixes.append(f"{path}/")
        if stat.S_ISDIR(mode):
            tree[path] = Folder()
        elif stat.S_ISLNK(mode):
            tree[path] = Link(os.fsdecode(bytes(part(offset, size))))
        else:
            tree[path] = File(part(offset, size), bool(mode & stat.S_IXUSR))
    return tree
