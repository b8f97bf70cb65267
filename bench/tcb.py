"""Counts the code that a function's secrets depend on, as Table 1 of the Wallet paper does."""

import json
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Comments, and modules of unit tests, which by convention end their file.
_NOT_CODE = re.compile(
    r"/\*.*?\*/|^\s*(//|#(?![!\[]))[^\n]*|^#\[cfg\(test\)\]\nmod \w+ \{.*", re.M | re.S
)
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


def _row(label: str, folders: Iterable[Path]) -> None:
    files = (file for folder in folders for file in folder.rglob("*"))
    sources = (file for file in files if file.suffix in {".rs", ".s", ".py", ".js"})
    code = "\n".join(_NOT_CODE.sub("", file.read_text()) for file in sources)
    lines = sum(bool(line.strip()) for line in code.splitlines())
    print(f"{label:<44}{lines:>9,}{len(_UNSAFE.findall(code)):>15,}")


def main() -> None:
    packages = json.loads(
        _cargo("metadata", "--format-version=1", "--filter-platform=x86_64-unknown-linux-gnu")
    )["packages"]
    print(f"{'':<44}{'lines':>9}{'unsafe blocks':>15}")
    for label, binaries in (
        ("VMPL-0 and the gate", ("wallet-monitor", "wallet-gate")),
        ("LibOS", ("wallet-libos",)),
    ):
        linked = _linked(*binaries)
        crates = [crate for crate in packages if (crate["name"], crate["version"]) in linked]
        for whose, ours in (("ours", True), ("dependencies", False)):
            manifests = (
                crate["manifest_path"] for crate in crates if (crate["source"] is None) == ours
            )
            _row(f"{label}: {whose}", (Path(manifest).with_name("src") for manifest in manifests))
    _row("Runtime bootstraps: ours", [ROOT / "zygotes"])
    print("\nLines are neither blank nor comments. A dependency counts whole, linked or not.")
    print("Rust's `core` and `alloc`, CPython, Node.js and their libraries are not counted.")


if __name__ == "__main__":
    main()
