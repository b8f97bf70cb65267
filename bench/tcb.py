"""Counts the code that a function's secrets depend on, as Table 1 of the Wallet paper does."""

import json
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from wallet._build import cpython, zygote
from wallet._build.requirements import Requirements

ROOT = Path(__file__).parents[1]
# With Rust's go its modules of unit tests, which by convention end their file.
_SLASHES = re.compile(r"^\s*(//[^\n]*|/\*.*?\*/)|^#\[cfg\(test\)\]\nmod \w+ \{.*", re.M | re.S)
_HASHES = re.compile(r'^\s*(#[^\n]*|""".*?""")', re.M | re.S)
_COMMENTS = {".rs": _SLASHES, ".js": _SLASHES, ".s": _HASHES, ".py": _HASHES}
_ONLY_FOR_TESTS = ("mock.rs", "tests.rs")
_UNSAFE = re.compile(r"\bunsafe\s*\{")


def _cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments], cwd=ROOT, text=True)


def _linked(*packages: str) -> set[tuple[str, str]]:
    """The name and version of each crate that is compiled into `packages`."""
    trees = (
        _cargo("tree", "-p", name, "-e", "normal,no-proc-macro", "--prefix", "none")
        for name in packages
    )
    return set(re.findall(r"^(\S+) v(\S+)", "".join(trees), re.M))


def _count(folders: Iterable[Path]) -> tuple[int, int]:
    """The lines and the unsafe blocks of all source files in `folders`."""
    lines = blocks = 0
    for file in (file for folder in folders for file in folder.rglob("*")):
        if file.suffix in _COMMENTS and file.name not in _ONLY_FOR_TESTS and file.is_file():
            code = _COMMENTS[file.suffix].sub("", file.read_text(errors="replace"))
            lines += sum(bool(line.strip()) for line in code.splitlines())
            blocks += len(_UNSAFE.findall(code)) if file.suffix == ".rs" else 0
    return lines, blocks


def _row(label: str, *columns: int | str) -> None:
    cells = (f"{cell:,}" if isinstance(cell, int) else cell for cell in columns)
    print(f"{label:<36}" + "".join(f"{cell:>15}" for cell in cells))


def _machine_code(root: Path) -> int:
    files = (file for file in root.rglob("*") if file.is_file() and not file.is_symlink())
    return sum(file.stat().st_size for file in files if file.read_bytes()[:4] == b"\x7fELF")


def main() -> None:
    packages = json.loads(
        _cargo("metadata", "--format-version=1", "--filter-platform=x86_64-unknown-linux-gnu")
    )["packages"]
    _row("", "ours", "", "dependencies")
    _row("", *("lines", "unsafe blocks") * 2)
    for label, binaries in (
        ("Monitor and gate: trusted by all", ("wallet-monitor", "wallet-gate")),
        ("  of which the gate links", ("wallet-gate",)),
        ("LibOS: trusted by its app", ("wallet-libos",)),
        ("I/O trustlet: trusted by its app", ("wallet-io",)),
    ):
        linked = _linked(*binaries)
        ours, theirs = list[Path](), list[Path]()
        for crate in packages:
            if (crate["name"], crate["version"]) in linked:
                folder = Path(crate["manifest_path"]).with_name("src")
                (theirs if crate["source"] else ours).append(folder)
        _row(label, *_count(ours), *_count(theirs))
    recipe = zygote.Recipe(Requirements())
    python = cpython.install(recipe.resolve_debian(), recipe.runtime.resolve())
    library = _count([python.root / python.library])[0]
    _row("Python runtime: trusted by its app", _count([ROOT / "zygotes/python"])[0], "", library)
    _row("Node.js bootstrap", _count([ROOT / "zygotes/node"])[0])
    print(
        "\nLines are neither blank nor comments. A crate counts whole, linked or not, and Rust's"
        "\n`core` and `alloc` not at all. The Python runtime's lines are those of CPython's"
        f"\nlibrary; its zygote also holds {_machine_code(python.root) >> 20} MiB of machine"
        " code, whose source is not counted."
        "\nThe paper's Table 1 has 332,000 lines of firmware and 780,000 of runtime."
    )


if __name__ == "__main__":
    main()
