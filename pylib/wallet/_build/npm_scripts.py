"""Names the install scripts that npm would have run, and what to do about one that is needed."""

import json
import tarfile
from collections.abc import Sequence
from pathlib import Path

from wallet._artifacts.archive import File, Tree
from wallet._build import npm
from wallet._build.cache import cached, content_key
from wallet._system.progress import note

_ADVICE = "etc/wallet/unbuilt.json"  # zygotes/node/remedies.js adds it to a failure's cause
_REMEDY = (
    "run `npm ci --omit=dev` in the function's folder on x86-64 Linux, with the function's version "
    'of Node.js, and add `include = ["node_modules"]` to the function in wallet.toml'
)


def note_skipped(dependencies: npm.Dependencies, packages: Sequence[npm.Package]) -> None:
    """Say which scripts do not run. Many only check or advertise, so this is no error."""
    names = sorted({package.release for package in _scripted(packages)})
    names += [str(dependencies.file)] * dependencies.has_script
    if names:
        note(f"no install script runs, and so not that of {', '.join(names)}")
        note(f"if the function needs what such a script makes, {_REMEDY}")


def for_zygote(packages: Sequence[npm.Package]) -> Tree:
    """The file that has the advice for a failure in each such package."""
    advice = {
        package.folder: f"The install script of {package.release} has not run. If that is the "
        f"cause, {_REMEDY}"
        for package in _scripted(packages)
    }
    return {_ADVICE: File(json.dumps(advice).encode())}


def _scripted(packages: Sequence[npm.Package]) -> list[npm.Package]:
    def find(folder: Path) -> None:
        found = [_has_script(file) for file in npm.download(packages)]
        (folder / "found").write_text(json.dumps(found))

    key = content_key(Path(__file__), repr(packages))
    found = json.loads((cached("npm-scripts", key, find) / "found").read_bytes())
    return [package for package, has in zip(packages, found, strict=True) if has]


def _has_script(tarball: Path) -> bool:
    """npm compiles a package that has a binding.gyp, unless its description says not to."""
    with tarfile.open(tarball) as archive:
        files = dict(npm.members(archive))
        content = archive.extractfile(files[npm.FILE]) if npm.FILE in files else None
        try:
            description = json.load(content) if content else {}
            is_compiled = "binding.gyp" in files and description.get("gypfile") is not False
            return is_compiled or npm.has_script(description)
        except (ValueError, AttributeError, RecursionError):
            return False  # Node.js says what is wrong with it, if it is ever loaded
