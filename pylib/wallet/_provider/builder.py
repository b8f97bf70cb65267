"""Builds an app, without keys: its zygote images, function archives and limits."""

from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from wallet._artifacts import prebuilt
from wallet._artifacts.built import BuiltApp
from wallet._errors import WalletError


def build(
    path: Path,
    *,
    lock: bool = False,
    update: bool | Literal["debian"] = False,
    build_from_source: bool = False,
    libos: str | None = None,
) -> BuiltApp:
    """The app at `path`: a source file, a folder, a wallet.toml, or a prebuilt app.

    A folder's lock file is always obeyed, and with `lock` it is brought up to date.
    `update` takes today's packages in place of those pinned, or only Debian's.
    `build_from_source` sets that key of wallet.toml for every function.
    `libos` takes the place of each function's own.
    """
    try:
        if (path / prebuilt.INDEX).is_file():
            if libos:
                raise WalletError(f"{path} is built already, so its LibOS cannot be chosen")
            return prebuilt.load(path)
        if find_spec("wallet._build") is None:
            raise WalletError(
                f"{path} is not a built app, and a guest has no builders: on the host, "
                "`wallet build --output FOLDER` makes one"
            )
        from wallet._build import project, sources

        app = project.load(path, build_from_source=build_from_source).on(libos)
        return sources.build(app, lock=lock, update=update)
    except OSError as error:
        raise WalletError(f"cannot build {path}: {error}") from error
