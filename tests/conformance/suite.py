"""The function that holds CPython's tests, and the modules of them that are run."""

import shutil
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

from testkit.apps import read_archive
from wallet._artifacts.built import BuiltApp
from wallet._build import debian
from wallet._formats.manifest import read_manifest
from wallet._provider.builder import build

MODULES = (
    *("os", "io", "posix", "threading", "subprocess", "socket", "select", "signal", "mmap"),
    *("tempfile", "shutil", "time", "ssl", "sqlite3", "concurrent_futures", "asyncio"),
)
FUNCTION = "cases"

# libpython3.11-testsuite lacks the tests of sqlite3, so they come from the package's source.
_SOURCE = debian.Package(
    "python3.11's source",
    "3.11.2",
    "2411c74bda5bbcfcddaf4531f66d1adc73f247f529aee981b029513aefdbf849",
    "pool/main/p/python3.11/python3.11_3.11.2.orig.tar.gz",
)
_SQLITE = "Python-3.11.2/Lib/test/test_sqlite3/"


@dataclass(frozen=True)
class Suite:
    """The built app, and the mode and content of each file that its function sees."""

    built: BuiltApp
    files: dict[str, tuple[int, bytes]]

    def units(self, module):
        """The importable names of the files that hold the tests of `module`."""
        folders = (f"usr/lib/python3.11/test/test_{module}", f"function/test_{module}")
        names = [
            f"test.test_{module}.{Path(path).stem}"
            for path in sorted(self.files)
            if path.rpartition("/test_")[0] in folders and path.endswith(".py")
        ]
        return names or [f"test.test_{module}"]


def assemble():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(Path(__file__).with_name("function"), f"{scratch}/function"))
        (folder / "test_sqlite3").mkdir()
        with tarfile.open(debian.download(_SOURCE)) as source:
            for member in source:
                if member.isfile() and member.name.startswith(_SQLITE):
                    target = folder / "test_sqlite3" / Path(member.name).name
                    target.write_bytes(source.extractfile(member).read())
        built = build(folder)
    function = built.functions[FUNCTION]
    with function.zygote.image.open("rb") as image:
        image.seek(read_manifest(image).offset(0))
        files = read_archive(image.read())
    own = {f"function/{path}": file for path, file in read_archive(function.archive).items()}
    return Suite(built, files | own)
