"""Finds the file that a handler's name stands for, by the rules of Lambda's runtimes."""

import re
from pathlib import Path

from wallet._build import nodejs
from wallet._errors import WalletError

_NAME = r"((?!\.\.?/)[\w.@+-]+/)*([\w$-]+\.)+(?!(py|[cm]?js)$)[\w$]+"


def files(handler: str) -> list[str]:
    """The files that may define `handler`, in order. The first one that exists does."""
    if not re.fullmatch(_NAME, handler):
        raise WalletError(
            f'{handler!r:.100} is not MODULE.FUNCTION, such as "app.handler" or "src/app.handler"'
        )
    folder, slash, name = handler.rpartition("/")
    dotted, parts = module(handler), name.split(".")
    # In Node.js a dot may also lead into the exports, as in index.a.b. The longest module wins.
    scripts = [folder + slash + "/".join(parts[:end]) for end in range(len(parts) - 1, 0, -1)]
    endings = (*nodejs.SUFFIXES, "/index.js")
    return [
        *(f"{dotted}.py", f"{dotted}/__init__.py"),
        *(script + ending for script in scripts for ending in endings),
    ]


def find(folder: Path, handler: str) -> str:
    """The path in `folder` of the file that defines `handler`."""
    candidates = files(handler)
    if found := next((file for file in candidates if (folder / file).is_file()), None):
        return found
    script = candidates[-1].removesuffix("/index.js")
    for source in (f"{script}.ts", f"{script}.mts"):
        if (folder / source).is_file():
            raise WalletError(
                f"{source} is TypeScript: compile it, and name the JavaScript that this gives"
            )
    raise WalletError(f"{folder} has no {candidates[0]} or {script}.js")


def module(handler: str) -> str:
    """The path, without a suffix, of the Python module that defines `handler`."""
    return handler.rpartition(".")[0].replace(".", "/")
