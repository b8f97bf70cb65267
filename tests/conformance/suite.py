"""The function that holds CPython's tests, and the modules of them that are run."""

import shutil
import tarfile
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

from testkit.apps import read_archive
from wallet._artifacts.built import BuiltApp
from wallet._build import conda, debian
from wallet._formats.manifest import read_manifest
from wallet._provider.builder import build
from wallet._system.progress import note

MODULES = (
    *("os", "io", "posix", "threading", "subprocess", "socket", "select", "signal", "mmap"),
    *("tempfile", "shutil", "time", "ssl", "sqlite3", "concurrent_futures", "asyncio"),
)
FUNCTION = "cases"
RUNTIMES = ("python3.14", "python3.11")

# libpython3.11-testsuite lacks the tests of sqlite3, so they come from the package's source.
_SOURCE = debian.Package(
    "python3.11's source",
    "3.11.2",
    "2411c74bda5bbcfcddaf4531f66d1adc73f247f529aee981b029513aefdbf849",
    "pool/main/p/python3.11/python3.11_3.11.2.orig.tar.gz",
)
_SQLITE = "Python-3.11.2/Lib/test/test_sqlite3/"
# conda-forge has no tests but their support, so they come from a later release of Debian.
_LATER_SUITE = "forky"


@dataclass(frozen=True)
class Suite:
    """The built app, and the mode and content of each file that its function sees."""

    runtime: str
    built: BuiltApp
    files: dict[str, tuple[int, bytes]]

    def units(self, module):
        """The importable names of the files that hold the tests of `module`."""
        folders = [f"{top}/lib/{self.runtime}/test/test_{module}" for top in ("usr", conda.PREFIX)]
        folders.append(f"function/test_{module}")
        names = [
            f"test.test_{module}.{Path(path).stem}"
            for path in sorted(self.files)
            if path.rpartition("/test_")[0] in folders and path.endswith(".py")
        ]
        return names or [f"test.test_{module}"]


def assemble(runtime):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(Path(__file__).with_name("function"), f"{scratch}/function"))
        add_tests = _for_debians if runtime == "python3.11" else _for_conda_forges
        with (folder / "wallet.toml").open("a") as settings:
            settings.write(f'runtime = "{runtime}"\n{add_tests(runtime, folder)}\n')
        built = build(folder)
    return Suite(runtime, built, contents(built))


def contents(built):
    """The mode and content of each file that the app's function sees."""
    function = built.functions[FUNCTION]
    with function.zygote.image.open("rb") as image:
        image.seek(read_manifest(image).offset(0))
        files = read_archive(image.read())
    own = {f"function/{path}": file for path, file in read_archive(function.archive).items()}
    return files | own


def _for_debians(runtime, folder):
    """Gives the function in `folder` the tests, and returns the setting that this takes."""
    (folder / "test_sqlite3").mkdir()
    with tarfile.open(debian.download(_SOURCE)) as source:
        for member in source:
            if member.isfile() and member.name.startswith(_SQLITE):
                target = folder / "test_sqlite3" / Path(member.name).name
                target.write_bytes(source.extractfile(member).read())
    return f'debian = ["lib{runtime}-testsuite"]'


def _for_conda_forges(runtime, folder):
    """As a wheel that adds to the standard library, where tests' child processes look for them."""
    (package,) = debian.resolve(_LATER_SUITE, [f"lib{runtime}-testsuite"], dependencies=False)
    note(f"the tests are those of {package.name} {package.version}")
    debian.unpack([package], unpacked := folder.with_name("unpacked"))
    (wheels := folder.with_name("wheels")).mkdir()
    info = {
        "METADATA": "Metadata-Version: 2.1\nName: cpython_tests\nVersion: 1\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    members = {f"cpython_tests-1.dist-info/{name}": text for name, text in info.items()}
    for file in sorted(unpacked.glob(f"usr/lib/{runtime}/test/**/*")):
        if file.is_file():
            name = file.relative_to(unpacked / "usr")
            members[f"cpython_tests-1.data/data/{name}"] = file.read_bytes()
    record = "cpython_tests-1.dist-info/RECORD"
    members[record] = "".join(f"{name},,\n" for name in (*members, record))
    with zipfile.ZipFile(wheels / "cpython_tests-1-py3-none-any.whl", "w") as wheel:
        for name, content in members.items():
            wheel.writestr(zipfile.ZipInfo(name), content)
    (folder / "requirements.txt").write_text("--find-links ../wheels\ncpython_tests\n")
    return "preload = []"
