"""Resolves, downloads and installs the wheels of a Python zygote. No package's code runs."""

import hashlib
import importlib.util
import re
import shutil
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import installer
from installer.destinations import SchemeDictionaryDestination
from installer.exceptions import InstallerError
from installer.sources import WheelFile
from packaging.utils import canonicalize_name, parse_wheel_filename

from wallet._build.cache import cached, content_key
from wallet._build.cpython import Interpreter
from wallet._build.requirements import Requirements
from wallet._errors import WalletError
from wallet._system.progress import step
from wallet._system.tools import run

_SCHEME = {
    "headers": "/usr/local/include",
    "scripts": "/usr/local/bin",
    "data": "/usr/local",
}


@dataclass(frozen=True, order=True)
class Wheel:
    """One wheel, as a lock file pins it."""

    file: str
    sha256: str

    @property
    def name(self) -> str:
        """The normalised name of its distribution."""
        return parse_wheel_filename(self.file)[0]


def resolve(python: Interpreter, requirements: Requirements) -> list[Wheel]:
    """Today's wheels for `requirements` and all that they depend on."""
    if not requirements.wanted:
        return []
    names = ", ".join(requirement.name for requirement in requirements.parsed())
    with step(f"resolving {names}"), tempfile.TemporaryDirectory() as folder:
        files = _pip_download(python, requirements, Path(folder))
        return sorted(_keep(file) for file in files)


def download(python: Interpreter, wheel: Wheel, requirements: Requirements) -> Path:
    """The wheel's file, fetched once from where `requirements` look, and checked."""

    def fetch(folder: Path) -> None:
        direct = (r for r in requirements.parsed() if canonicalize_name(r.name) == wheel.name)
        url = next((r.url for r in direct if r.url), None)
        version = f" @ {url}" if url else f"=={parse_wheel_filename(wheel.file)[1]}"
        line = f"{wheel.name}{version} --hash=sha256:{wheel.sha256}"
        pinned = Requirements(requirements.file, [line], options=requirements.options)
        with step(f"downloading {wheel.file}"), tempfile.TemporaryDirectory() as scratch:
            for file in _pip_download(python, pinned, Path(scratch), "--no-deps"):
                shutil.move(file, folder)

    file = cached("wheels", wheel.sha256, fetch) / wheel.file
    if not file.is_file():
        raise WalletError(f"the digest pinned for {wheel.file} is that of another wheel")
    return file


def install(python: Interpreter, wheel: Wheel, requirements: Requirements) -> Path:
    """A cached folder with the wheel's files and their bytecode, laid out as in a zygote."""

    def build(root: Path) -> None:
        file = download(python, wheel, requirements)
        scheme = _SCHEME | dict.fromkeys(("purelib", "platlib"), f"/{python.site_packages}")
        destination = SchemeDictionaryDestination(
            scheme, f"/{python.program}", "posix", destdir=str(root)
        )
        with step(f"compiling {wheel.name}"):
            try:
                with WheelFile.open(file) as source:
                    installer.install(source, destination, {})
            except (InstallerError, ValueError, OSError, zipfile.BadZipFile) as error:
                raise WalletError(f"cannot install {wheel.file}: {error}") from error
            python.precompile(root)

    key = content_key(Path(__file__), python.root.name, wheel.file, wheel.sha256)
    return cached("site-packages", key, build)


def _keep(file: Path) -> Wheel:
    """Put a downloaded wheel into the cache."""

    def move(folder: Path) -> None:
        shutil.move(file, folder)

    with file.open("rb") as stream:
        wheel = Wheel(file.name, hashlib.file_digest(stream, "sha256").hexdigest())
    cached("wheels", wheel.sha256, move)
    return wheel


def _pip_download(
    python: Interpreter, requirements: Requirements, scratch: Path, *flags: str
) -> list[Path]:
    """Run pip under the zygote's interpreter, whose version and C library decide what fits."""
    pip = importlib.util.find_spec("pip")
    if pip is None or pip.origin is None:
        raise WalletError("pip is not installed beside Wallet, which needs it")
    wanted, constraints = scratch / "requirements.txt", scratch / "constraints.txt"
    wanted.write_text("\n".join([*requirements.options, *requirements.wanted]), "utf-8")
    constraints.write_text("\n".join(requirements.constraints), "utf-8")
    command = python.command(
        Path(pip.origin).with_name("__pip-runner__.py"),
        *("download", "--only-binary=:all:", *flags),
        *("--disable-pip-version-check", "--no-input", "--progress-bar=off", "--retries=2"),
        *("-r", wanted, "-c", constraints, "--dest", scratch / "wheels"),
    )
    try:
        run(*command)
    except WalletError as error:
        raise WalletError(f"{requirements.file or 'the zygote'}: {_cause(str(error))}") from error
    return sorted(scratch.glob("wheels/*.whl"))


def _cause(output: str) -> str:
    """The gist of pip's `output`."""
    if "Retrying (Retry" in output:
        return "cannot reach the package index: check the network and `pip config list`"
    if conflict := re.search(r"The conflict is caused by:\n((?: +.+\n)+)", output):
        return "the requirements conflict: " + "; ".join(map(str.strip, conflict[1].splitlines()))
    if missing := re.search(r"No matching distribution found for (.+)", output):
        versions = re.search(r"\(from versions: (\d.*)\)", output)
        newest = f" (the newest: {', '.join(versions[1].split(', ')[-3:])})" if versions else ""
        return f"no wheel of {missing[1]} for CPython 3.11 on x86-64 Linux was found{newest}"
    if mismatch := re.search(r"DO NOT MATCH THE HASHES.*\n\s*([\w.-]+)", output):
        return f"the download of {mismatch[1]} does not have the pinned hash"
    errors = re.findall(r"^ERROR: (.+)", output, re.MULTILINE)
    return f"pip says: {errors[0] if errors else output}"
