"""Encodes a result as the plain CBOR that every caller can read, or says where it is not plain."""

import _pickle
import marshal
from collections.abc import Mapping, Sequence
from typing import Any

import cbor2

_MAX_DEPTH = 200
_BIGNUM_TAGS = (2, 3)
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
        if fault := _fault(result, "result", 0):
            raise ValueError(fault) from None
        has_views = True
    try:
        data = cbor2.dumps(result, encoders=_ENCODERS) if has_views else cbor2.dumps(result)
        # Native code checks a good result; Python walks only a bad one. One that is short and has
        # no byte that could start a tag needs no check.
        if len(data) > _MAX_DEPTH or len(data.translate(None, _TAG_BYTES)) < len(data):
            cbor2.loads(data, semantic_decoders=_NoTags(), max_depth=_MAX_DEPTH)
    except (cbor2.CBORError, ValueError, RecursionError) as error:
        raise ValueError(_fault(result, "result", 0) or str(error)) from None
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


def _fault(value: Any, place: str, depth: int) -> str | None:
    """What keeps `value`, which is at `place`, from being encoded."""
    if isinstance(value, _SCALARS):
        return None
    if depth >= _MAX_DEPTH:
        return f"it holds itself, or is nested over {_MAX_DEPTH} deep"
    if isinstance(value, Mapping):
        parts = [(f"a key of {place}", key) for key in value]
        parts += [(f"{place}[{key!r:.40}]", item) for key, item in value.items()]
    elif isinstance(value, Sequence):
        parts = [(f"{place}[{index}]", item) for index, item in enumerate(value)]
    else:
        kind = f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")
        return f"{place} has the type {kind}; use dicts, lists, strings, bytes and numbers"
    for inner, item in parts:
        if fault := _fault(item, inner, depth + 1):
            return fault
    return None
