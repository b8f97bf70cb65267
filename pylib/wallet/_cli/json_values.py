"""Events and results as JSON text. Bytes are {"$base64": "..."}, and secrets {"$secret": "..."}."""

import base64
import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from wallet import Secret
from wallet._errors import WalletError
from wallet._formats import values as cbor
from wallet._formats.policy import MAX_BODY
from wallet._system.text import read_text

# In one file. Each takes many times its text's room in memory.
MAX_VALUES = 1 << 24
_BYTES = "$base64"
SECRET = "$secret"
_SPACE = re.compile(r"[ \t\r\n]*")
# The start of a list or an object, or all of any other value or key.
_VALUE = r"""[\s,:\]}]*+(?:[\[{]|"(?:[^"\\]++|\\.)*+"|[^\s,:\[\]{}"]++)"""


def parse(text: str, source: str) -> list[Any]:
    """The one or more JSON values that follow each other in `text`."""
    if len(text) > MAX_VALUES and re.match(f"(?:{_VALUE}){{{MAX_VALUES + 1}}}+", text):
        raise WalletError(
            f"{source} holds over {MAX_VALUES:,} values and keys: split it, or send them as bytes"
        )
    decoder = json.JSONDecoder(object_pairs_hook=_object)
    values: list[Any] = []
    position = _skip_space(text, 0)
    try:
        while not values or position < len(text):
            value, position = decoder.raw_decode(text, start := position)
            # Found out now, before a node boots for it.
            if position - start > MAX_BODY:
                cbor.encode(value, "event", lambda _: "")
            values.append(value)
            # Without this, 1-2 or 007 would pass for several numbers.
            if position == (position := _skip_space(text, position)) and position < len(text):
                raise json.JSONDecodeError("Extra data", text, position)
    except ValueError as error:
        raise WalletError(f"{source} is not JSON: {error}") from error
    except WalletError as error:
        raise WalletError(f"{source}: {error}") from error
    except RecursionError:
        raise WalletError(f"{source} is nested too deeply") from None
    except MemoryError:
        raise WalletError(f"{source} does not fit in memory") from None
    return values


def parse_one(text: str, source: str) -> Any:
    """The single JSON value in `text`."""
    first, *others = parse(text, source)
    if others:
        raise WalletError(f"{source} holds {1 + len(others)} JSON values, not one")
    return first


def read(file: Path) -> str:
    """The text of a file of events."""
    return read_text(file, 2 * MAX_BODY)  # base64 and spaces make it longer than the request


def dump(value: Any, other: Callable[[Any], str] | None = None) -> str:
    """`value` as one line of JSON. `other` gives the text of what JSON has no form for."""
    try:
        return json.dumps(_plain(value, other))
    except ValueError as error:
        raise WalletError(f"the result cannot be printed as JSON: {error}") from error


def _skip_space(text: str, position: int) -> int:
    return match.end() if (match := _SPACE.match(text, position)) else position


def _object(pairs: list[tuple[str, Any]]) -> Any:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"an object has the key {key!r:.80} twice")
        members[key] = value
    if list(members) == [_BYTES] and isinstance(members[_BYTES], str):
        return base64.b64decode(members[_BYTES], validate=True)
    if any(key != SECRET and key.lower().strip() in (SECRET, f"{SECRET}s") for key in members):
        raise WalletError(f'a secret is marked by "{SECRET}", spelt just so')
    if SECRET in members:
        # Were it to pass as an ordinary object, a slip would hand the function the value.
        if not members.keys() <= {SECRET, "hosts", "operations"}:
            raise WalletError(f'beside "{SECRET}" there can be only "hosts" and "operations"')
        return Secret(members[SECRET], members.get("hosts"), members.get("operations"))
    return members


def _plain(value: Any, other: Callable[[Any], str] | None) -> Any:
    if isinstance(value, bytes):
        return {_BYTES: base64.b64encode(value).decode()}
    if isinstance(value, list | tuple):
        return [_plain(item, other) for item in value]
    if isinstance(value, Mapping):
        members = {
            k if isinstance(k, str) else dump(k, other): _plain(v, other) for k, v in value.items()
        }
        if len(members) < len(value):
            raise ValueError("two keys of one dict are the same as text")
        return members
    if value is None or isinstance(value, str | int | float):
        return value
    if other:
        return other(value)
    raise ValueError(f"it holds {value!r}")
