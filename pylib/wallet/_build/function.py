"""Packs a function's code and data as an archive, leaving out secrets and clutter."""

import io
import json
import os
import re
import shutil
import stat
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from wallet._artifacts import prebuilt
from wallet._artifacts.archive import File, Tree, pack, scan
from wallet._build import handler_names
from wallet._build.patterns import Patterns
from wallet._errors import WalletError
from wallet._formats.api import MAX_ARCHIVE
from wallet._formats.policy import MAX_BODY

MAX_FILES = 20_000
MAX_DEPTH = 64

_DESCRIPTION = ".wallet/function.json"
_LEFT_OUT = {
    "secrets": (".env*", "*.env", ".netrc", ".npmrc", ".pypirc", ".aws"),
    "keys": (
        *("*.key", "*.p12", "*.pfx", "*.jks", ".ssh", ".gnupg", ".git-credentials"),
        *("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"),
    ),
    "version control": (".git", ".gitignore", ".gitattributes", ".hg", ".svn", ".bzr", ".jj"),
    "cache": ("__pycache__", "*.pyc", ".*_cache", ".cache", ".tox", ".ipynb_checkpoints"),
    "editor's or desktop's": (".idea", ".vscode", ".*.sw?", "*~", ".#*", ".ds_store", "thumbs.db"),
    "Wallet's own": (
        ".wallet",
        "wallet.toml",
        "wallet.lock",
        "*.wallet-lock",
        "*.app",
        "*.receipt",
    ),
}
_DECLARED = "the value of a secret"
# Nobody expects a function to have these.
UNSURPRISING = ("version control", "cache", "editor's or desktop's", "Wallet's own", _DECLARED)
# A folder with one of these is not the function's, whatever its name.
_MARKERS = {
    "pyvenv.cfg": "virtual environment",
    "CACHEDIR.TAG": "cache",
    prebuilt.INDEX: "Wallet's own",
}
# And a small file with one of these, whatever its name. The last two start Wallet's records.
_CONTENTS = (
    (re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY"), "holds a private key"),
    (re.compile(rb"\A.dtype.wallet/(locked-)?keys/"), "holds a private key"),
    (re.compile(rb"\A.{1,16}dtype.wallet/(app|receipt-file)/", re.DOTALL), "Wallet's own"),
)
_SMALL_SIZE = 256 << 10


@dataclass
class Selection:
    """The files of a function by their paths in it, and why each of the others is left out."""

    files: dict[str, Path] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    size: int = 0
    # The files that are to be executable, whatever their mode.
    executable: set[str] = field(default_factory=set)


def select(
    source: Path,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    in_zygote: Sequence[str] = (),
    secret_files: Collection[Path] = (),
    patterns: Sequence[str] = (),
) -> Selection:
    """What to pack of `source`, a file or a folder.

    `include` overrides the usual omissions, but not that of the resolved paths `secret_files`.
    """
    selection = Selection()
    root = source.resolve()
    counts, ordered = Counter[str](), Patterns(patterns)

    def add(path: Path, name: str) -> None:
        selection.files[name] = path
        selection.size += path.stat().st_size
        if selection.size > MAX_ARCHIVE:
            raise WalletError(
                f"{source} is over a function's limit of {MAX_ARCHIVE >> 20} MiB at {name}: "
                "move what it does not need, or list that under `exclude` in wallet.toml"
            )

    def count(kind: str) -> None:
        counts[kind] += 1
        if counts[kind] > MAX_FILES:
            raise WalletError(f"{source} is over a function's limit of {MAX_FILES:,} {kind}")

    def reason(path: Path) -> str | None:
        """Why `path`, which lies in the folder, is left out."""
        name = path.relative_to(root).as_posix()
        if secret_files and path.resolve() in secret_files:
            return _DECLARED
        if _matches(name, exclude) or (patterns and ordered.leave_out(name, path.is_dir())):
            return "excluded in wallet.toml"
        if _matches(name, include):
            return None
        return "the zygote has its own" if name in in_zygote else _usual_reason(path)

    def link_reason(link: Path, ancestors: tuple[Path, ...]) -> str | None:
        if not link.exists():
            return "broken link"
        target = link.resolve()
        if not target.is_relative_to(root):
            return "link out of the folder"
        if target in ancestors:
            return "link to a folder that holds it"
        steps = (step for step in (target, *target.parents) if root in step.parents)
        return next((f"link to {why}" for step in steps if (why := reason(step))), None)

    def visit(ancestors: tuple[Path, ...], prefix: str) -> None:
        if len(ancestors) > MAX_DEPTH:
            raise WalletError(f"{source} has folders nested over {MAX_DEPTH} deep")
        for path in sorted(ancestors[-1].iterdir()):
            name = prefix + path.name
            if why := (path.is_symlink() and link_reason(path, ancestors)) or reason(path):
                count("files and folders that are left out")
                selection.left_out[name] = why
            elif path.is_dir():
                count("folders")
                # Only files count: git keeps no empty folder, and checkouts must measure alike.
                visit((*ancestors, path.resolve()), f"{name}/")
            else:
                count("files")
                add(path, name)

    try:
        if root.is_dir():
            visit((root,), "")
        else:
            add(root, source.name)
    except OSError as error:
        raise WalletError(f"cannot read {error.filename}: {error.strerror}") from error
    return selection


def is_clutter(folder: Path, path: Path) -> bool:
    """Whether `path`, which lies in `folder`, is some tool's file that no build would read."""
    kinds = ("version control", "cache", "editor's or desktop's")
    return any(
        any(_matches(step.name.lower(), _LEFT_OUT[kind]) for kind in kinds)
        or any(os.path.exists(step / marker) for marker in ("pyvenv.cfg", "CACHEDIR.TAG"))
        for step in (path, *path.parents)
        if folder in step.parents
    )


def _matches(name: str, patterns: Sequence[str]) -> bool:
    """Whether a pattern fits the path `name`, or just its last part."""
    spellings = (name, name.rpartition("/")[2])
    return any(fnmatchcase(s, pattern.strip("/")) for s in spellings for pattern in patterns)


def _usual_reason(path: Path) -> str | None:
    for why, patterns in _LEFT_OUT.items():
        if _matches(path.name.lower(), patterns):
            return why
    if path.is_dir():
        return next((why for marker, why in _MARKERS.items() if (path / marker).exists()), None)
    if not path.is_file():
        return "not a regular file"
    # Source code may only mention a key, and without it the function would not run.
    if path.suffix in prebuilt.SOURCE_CODE:
        return None
    with path.open("rb") as file:
        # Of a large file only the start counts, where a key file with many callers shows.
        content = file.read(_SMALL_SIZE if path.stat().st_size <= _SMALL_SIZE else 64)
    return next((why for pattern, why in _CONTENTS if pattern.search(content)), None)


def pack_function(
    selection: Selection,
    compile_root: Callable[[Path], dict[str, str]],
    *,
    handler: str,
    name: str,
    memory: int,
    timeout: float,
    max_object: int = MAX_BODY,
    warmup: object = None,
    secrets: Sequence[str] | None = None,
    keep_state: bool = False,
    snapshot_safe: Sequence[str] = (),
    environment: Mapping[str, object] | None = None,
) -> bytes:
    """The plain archive of a function: its files, their bytecode, and its description."""
    description = {"handler": handler, "memory": memory, "name": name, "timeout": float(timeout)}
    description |= {"max_object": max_object, "warmup": [] if warmup is None else [warmup]}
    description |= {} if secrets is None else {"secrets": secrets}
    description |= {"keep_state": True} if keep_state else {}
    description |= {"snapshot_safe": sorted(snapshot_safe)} if snapshot_safe else {}
    description |= environment or {}
    tree: Tree = {_DESCRIPTION: File(json.dumps({"version": 1, **description}).encode())}
    try:
        # The source is secret, so it is compiled in a private folder and never cached.
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "function")
            folder.mkdir()
            for path, file in selection.files.items():
                has_bit = bool(file.stat().st_mode & stat.S_IXUSR)
                if path.endswith(".py"):
                    (folder / path).parent.mkdir(parents=True, exist_ok=True)
                    # Pack this copy, so that an edit meanwhile cannot part source and bytecode.
                    file = shutil.copyfile(file, folder / path)
                tree.setdefault(path, File(file, has_bit or path in selection.executable))
            errors = compile_root(Path(scratch))
            source = f"{handler_names.module(handler)}.py"
            if error := errors.get(f"/function/{source}"):
                raise WalletError(f"{source} has a syntax error:\n{error}")
            archive = io.BytesIO()
            made = (it for it in scan(folder).items() if isinstance(it[1], File))
            pack(tree | {p: m for p, m in made if not p.endswith(".py")}, archive)
    except OSError as error:
        raise WalletError(f"cannot pack {error.filename}: {error.strerror}") from error
    if archive.tell() > MAX_ARCHIVE:
        raise WalletError(
            f"with its bytecode and padding, {name} is over a function's limit of "
            f"{MAX_ARCHIVE >> 20} MiB: list what it does not need under `exclude` in wallet.toml"
        )
    return archive.getvalue()
