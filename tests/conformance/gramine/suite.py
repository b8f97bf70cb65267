"""The function that holds an installed Gramine and its tests."""

import re
import shutil
import tempfile
from pathlib import Path

from wallet._errors import WalletError
from wallet._provider.builder import build

from conformance.suite import Suite, contents

MODULES = {"pal": "pal/regression", "libos": "libos/test/regression"}
_PLACE = "/function/gramine"
_UNUSED = shutil.ignore_patterns("*.[ach]", "*.template", "*musl*", "sgx", "__pycache__")


def assemble(source):
    """`source` is Gramine's, in which `gramine-test build` has written the tests' manifests."""
    installed = _installed(source)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(Path(__file__).with_name("function"), f"{scratch}/function"))
        shutil.copytree(installed, folder / "gramine", ignore=_UNUSED)
        for module, path in MODULES.items():
            shutil.copytree(source / path, folder / f"test_{module}.d", ignore=_UNUSED)
        for manifest in folder.glob("test_*.d/*.manifest"):
            manifest.write_text(manifest.read_text().replace(str(installed), _PLACE))
        # The rest of that package writes manifests, for which it needs other packages.
        (package := folder / "graminelibos").mkdir()
        (package / "__init__.py").write_text(f"_CONFIG_PKGLIBDIR = {_PLACE!r}\n")
        shutil.copy(source / "python/graminelibos/regression.py", package)
        prefix = next(up for up in installed.parents if (up / "bin/gramine-direct").exists())
        shutil.copy(prefix / "bin/gramine-argv-serializer", folder / "gramine")
        built = build(folder)
    return Suite("python3.11", built, contents(built))


def _installed(source):
    """The folder of Gramine's libraries and test programs, as the manifests name it."""
    names = zip(MODULES.values(), ("HelloWorld", "helloworld"), strict=True)
    manifests = [source / path / f"{name}.manifest" for path, name in names]
    if missing := [manifest for manifest in manifests if not manifest.exists()]:
        raise WalletError(f"Gramine's tests are not built: {missing[0]} is missing")
    return Path(re.search(r'"file:(/[^"]*)/tests/pal/HelloWorld"', manifests[0].read_text())[1])
