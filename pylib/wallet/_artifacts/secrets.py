"""The secrets that an app declares, and reading their values when it is deployed."""

import os
import re
from dataclasses import replace
from pathlib import Path

from wallet._artifacts.built import BuiltApp, Declared
from wallet._errors import WalletError
from wallet._system.text import inside, read_text

MAX_SECRETS = 64
# A shorter one could not be told from the rest of a response that echoes it.
MIN_VALUE, MAX_VALUE = 8, 16 << 10
_PEM_LINE = 64


def with_values(built: BuiltApp) -> BuiltApp:
    """`built` with the value of each secret that its functions use, unless it has them already."""
    if built.secrets.values is not None:
        return built
    functions = built.functions.values()
    by_handle = {name for function in functions for name in function.secrets or ()}
    used = by_handle.union(*(function.readable for function in functions))
    declared = tuple(secret for secret in built.secrets.declared if secret.name in used)
    values = {secret.name: _read(secret, built.secrets.folder) for secret in declared}
    for function in functions:
        for name in sorted(by_handle):
            if _telltale(values[name]) in function.archive:
                raise WalletError(
                    f"a file or the `env` of {function.name} holds the value of the secret {name}, "
                    "where the function could read it: remove it, or list the file under `exclude`"
                )
    for name in sorted(used - by_handle):
        if hidden := [each for each in sorted(by_handle) if values[each] in values[name]]:
            raise WalletError(f"the readable secret {name} holds the value of {hidden[0]}")
    return replace(built, secrets=replace(built.secrets, declared=declared, values=values))


def _telltale(value: str) -> bytes:
    """Of a key in PEM, one line, which stays the same however code indents or escapes the rest.

    Not its first, which is much the same in all keys of a kind, unless there is no other.
    """
    private = re.search(r"(?s)PRIVATE KEY-----(.*?)-----END", value)  # not its certificates
    lines = [
        line for line in (private[1] if private else value).splitlines() if len(line) == _PEM_LINE
    ]
    return (lines[len(lines) // 2] if "\n" in value and lines else value).encode()


def locate(file: str, folder: Path) -> Path:
    """A secret's file, which need not exist until the app is deployed."""
    return inside(folder, file, "; use `env` for such a value")


def _read(secret: Declared, folder: Path) -> str:
    """No error quotes the value."""
    try:
        if secret.file is not None:
            value = read_text(locate(secret.file, folder))
        elif (value := os.environ.get(secret.env, "")) == "":
            raise WalletError(f"the environment variable {secret.env} is not set")
        return _clean(value, secret)
    except UnicodeEncodeError:
        raise WalletError(f"the secret {secret.name}: {secret.source} is not UTF-8 text") from None
    except WalletError as error:
        raise WalletError(f"the secret {secret.name}: {error}") from None


def _clean(text: str, secret: Declared) -> str:
    """The value in `text`, which is refused if another could be meant."""
    lines = [line for line in re.split(r"\r?\n", text) if line.strip()]
    if text.lstrip().startswith("-----BEGIN "):
        lines = [line.strip() for line in lines]
    elif len(lines) > 1 and not secret.readable:
        raise WalletError(f"{secret.source} has several lines, and is not a key in PEM")
    value = "\n".join(lines)
    # Such as a service account's JSON, or an OpenSSH key, which needs its last line end.
    if is_file := secret.readable and len(lines) > 1:
        value = text.replace("\r\n", "\n")
        lines = [line.expandtabs() for line in lines]
    if not (least := 1 if secret.readable else MIN_VALUE) <= len(value.encode()) <= MAX_VALUE:
        raise WalletError(f"{secret.source} does not have {least} to {MAX_VALUE} bytes")
    if value != value.strip() and not is_file:
        raise WalletError(f"{secret.source} starts or ends with a space")
    if not all(map(str.isprintable, lines)):
        raise WalletError(f"{secret.source} has a tab or another invisible character")
    if re.match(rf"(export )?{re.escape(secret.name)} ?=", value):
        raise WalletError(f"{secret.source} must hold the value alone, without {secret.name}=")
    return value
