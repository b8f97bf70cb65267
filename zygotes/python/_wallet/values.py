"""Encodes a result as the plain CBOR that every caller can read, or says where it is not plain."""

import _pickle
import marshal
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import cbor2

_MAX_DEPTH = 200
_BIGNUM_TAGS = (2, 3)
_KEY = "a key"
_SCALARS = (type(None), int, float, str, bytes, bytearray, memoryview)
_ALWAYS_PLAIN = (bool, int, float)
_TAG_BYTES = bytes(range(0xC0, 0xDC))
_MARSHAL_BYTES, _MARSHAL_SHARED = ord("s"), 0x80  # TYPE_STRING and FLAG_REF in CPython's marshal.c


class _NoTags(dict[int, Any]):
    """Decoders that refuse the tags which cbor2 writes for dates, sets, decimals and more."""

    def __missing__(self, tag: int) -> Any:
        raise KeyError(tag) if tag in _BIGNUM_TAGS else ValueError(f"it needs the CBOR tag {tag}")


# cbor2 would write a view as a list of numbers. With these, it is much slower.
_ENCODERS: dict[type, Any] = {memoryview: lambda encoder, view: encoder.encode(view.tobytes())}


def encode(result: Any) -> bytes:
    """The CBOR of `result`, or else a ValueError."""
    if result is None or type(result) in _ALWAYS_PLAIN:
        return cbor2.dumps(result)
    try:
        # Quickly bounds the depth of the usual result, which cbor2 would follow until it crashed.
        # It passes a result that holds itself, which cbor2 refuses.
        has_views = _may_have_views(result, marshal.dumps(result))
    except ValueError:
        result, has_views = _plain(result), True
    try:
        data = cbor2.dumps(result, encoders=_ENCODERS) if has_views else cbor2.dumps(result)
        # Native code checks a good result; Python walks only a bad one. One that is short and has
        # no byte that could start a tag needs no check.
        if len(data) > _MAX_DEPTH or len(data.translate(None, _TAG_BYTES)) < len(data):
            cbor2.loads(data, semantic_decoders=_NoTags(), max_depth=_MAX_DEPTH)
    except (cbor2.CBORError, ValueError, RecursionError) as error:
        _plain(result)
        raise ValueError(str(error)) from None
    return data


def _may_have_views(result: Any, marshalled: bytes) -> bool:
    """Found by native code: marshal writes a view as it does bytes, and pickle refuses one."""
    if _MARSHAL_BYTES not in marshalled and _MARSHAL_BYTES | _MARSHAL_SHARED not in marshalled:
        return False
    try:
        _pickle.dumps(result)
    except Exception:
        return True
    return False


class _Unfit(Exception):
    """A value that has no plain form, and the steps that lead to it, from the inside out."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.steps: list[str] = []


def _plain(result: Any) -> Any:
    """`result` with what Lambda's JSON takes beside plain values converted as it does."""
    try:
        return _convert(result, 0)
    except _Unfit as unfit:
        place = "result"
        for step in reversed(unfit.steps):
            place = f"a key of {place}" if step == _KEY else place + step
        raise ValueError(f"{place} {unfit.problem}") from None


def _convert(value: Any, depth: int, is_key: bool = False) -> Any:
    if isinstance(value, _SCALARS):
        return value
    if depth >= _MAX_DEPTH:
        raise ValueError(f"it holds itself, or is nested over {_MAX_DEPTH} deep")
    if not is_key:
        # No result has one unless something has imported that module.
        if isinstance(value, getattr(sys.modules.get("_decimal"), "Decimal", ())):
            return _number(value)
        # A named tuple, or a row of SQLAlchemy's.
        if callable(getattr(type(value), "_asdict", None)):
            value = value._asdict()
    key: Any = _KEY
    try:
        if isinstance(value, Mapping):
            for inner in value:
                _convert(inner, depth + 1, is_key=True)
            members = {}
            for key, item in value.items():
                members[key] = _convert(item, depth + 1, is_key)
            return members
        if isinstance(value, Sequence):
            items = []
            for key, item in enumerate(value):  # noqa: B007, since a failure names it
                items.append(_convert(item, depth + 1, is_key))
            return items
    except _Unfit as unfit:
        unfit.steps.append(key if key is _KEY else f"[{key!r:.40}]")
        raise
    kind = f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")
    if kind in ("generator", "async_generator"):
        raise _Unfit(f"has the type {kind}, and Wallet has no streamed replies; return a list")
    raise _Unfit(f"has the type {kind}; use dicts, lists, strings, bytes and numbers")


def _number(decimal: Any) -> int | float:
    """What a reader of JSON makes of the digits of `decimal`, but exact if that is whole."""
    if not decimal.is_finite():
        return float("nan") if decimal.is_nan() else float(decimal)
    if decimal.as_tuple().exponent == 0:
        return int(decimal)
    if abs(nearest := float(decimal)) == float("inf"):
        raise _Unfit("is a Decimal that is too large for a float")
    is_rounded_whole = abs(nearest) >= 1 << 53 and decimal == int(decimal) != nearest
    return int(decimal) if is_rounded_whole else nearest
