"""Finds and reads the small text files that users write."""

from pathlib import Path

from wallet._errors import WalletError

_MAX_SIZE = 1 << 20


def inside(folder: Path, relative: str, advice: str = "") -> Path:
    """Where a path of an app's leads. One from elsewhere must not name any file of the user's."""
    path = (folder / relative).resolve()
    if not path.is_relative_to(folder.resolve()):
        raise WalletError(f"{relative} is outside the app's folder{advice}")
    return path


def read_text(file: Path, limit: int = _MAX_SIZE) -> str:
    """The text of the UTF-8 file `file`, which has at most `limit` bytes (a pipe: characters)."""
    too_long = WalletError(f"{file} is over the limit of {limit >> 20} MiB")
    try:
        if file.stat().st_size > limit:
            raise too_long
        with file.open(encoding="utf-8-sig") as stream:
            text = stream.read(limit + 1)
    except MemoryError:
        raise WalletError(f"{file} does not fit in memory") from None
    except OSError as error:
        raise WalletError(f"cannot read {file}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise WalletError(f"{file} is not UTF-8 text: save it as UTF-8") from error
    if len(text) > limit:
        raise too_long
    if "\0" in text:
        raise WalletError(f"{file} has NUL characters, so it is not UTF-8 text: save it as UTF-8")
    return text
