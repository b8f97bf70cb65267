"""Builds an app, without keys: its zygote images, function archives and limits."""

from pathlib import Path

from wallet._build import prebuilt
from wallet._build.built import Build, BuiltFunction
from wallet._errors import WalletError

__all__ = ["Build", "BuiltFunction", "build"]


def build(path: Path, *, lock: bool = False, update: bool = False) -> Build:
    """The app at `path`: a source file, a folder, a wallet.toml, or a prebuilt app.

    A folder's lock file is always obeyed, and with `lock` it is brought up to date.
    `update` takes today's packages in place of those pinned.
    """
    try:
        if (path / prebuilt.INDEX).is_file():
            return prebuilt.load(path)
        # A guest takes prebuilt apps only, and lacks the builders' libraries.
        from wallet._build import project, sources

        return sources.build(project.load(path), lock=lock, update=update)
    except OSError as error:
        raise WalletError(f"cannot build {path}: {error}") from error
