"""Works out whether a handler that is not a plain function takes (event) or (event, context).

Lambda always passes both. So does Wallet, unless the handler shows that it wants only the event.
"""

import dis
import inspect
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType, MethodType
from typing import Any

from _wallet.failures import Failure

_CALL_WITH_STAR = dis.opmap["CALL_FUNCTION_EX"]
_MAX_WRAPPERS = 32


def takes_context(handler: Callable[..., Any], name: str) -> bool:
    try:
        signature = inspect.signature(_innermost(handler))
    except ValueError:  # some built-in functions have none
        return False
    # A decorator may add or supply arguments, so what it exposes has the last word.
    try:
        outer = inspect.signature(handler, follow_wrapped=False)
    except ValueError:  # it is native, as functools.cache is
        outer = signature
    counts = (1, 2) if _has_option(signature) else (2, 1)
    for signatures in ((signature, outer), (outer,)):
        for count in counts:
            if all(_accepts(each, count) for each in signatures):
                return count == 2
    raise Failure(f"{name}{signature} must take (event) or (event, context)")


def _has_option(signature: inspect.Signature) -> bool:
    """Whether the second parameter is a setting with a value of its own, as in (event, size=64)."""
    return any(
        second.default is not None
        and second.default is not second.empty
        and not any(word in second.name.lower() for word in ("context", "ctx"))
        for second in list(signature.parameters.values())[1:2]
    )


def _accepts(signature: inspect.Signature, count: int) -> bool:
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True


def _innermost(handler: Callable[..., Any]) -> Callable[..., Any]:
    """What gets the arguments that `handler` passes on, if a decorator has not said so."""
    found = [handler]
    leaves = []
    for each in found:
        if len(found) > _MAX_WRAPPERS:
            return handler
        if (held := _held_by_wrapper(each)) is None:
            leaves.append(each)
        else:
            found += [inner for inner in held if not any(inner is seen for seen in found)]
    # A wrapper may hold helpers too. The decorated function's name now stands for `handler`.
    leaves = [
        leaf
        for leaf in map(inspect.unwrap, leaves)
        if isinstance(leaf, FunctionType) and leaf.__globals__.get(leaf.__name__) is handler
    ] or leaves
    return leaves[0] if len(leaves) == 1 else handler


def _held_by_wrapper(wrapper: Callable[..., Any]) -> list[Callable[..., Any]] | None:
    """The functions in reach of a `wrapper` that passes on its *args, or None if it is no such."""
    wrapper = inspect.unwrap(wrapper)
    owner: object = None
    if isinstance(wrapper, MethodType):
        owner, wrapper = wrapper.__self__, wrapper.__func__
    elif not isinstance(wrapper, FunctionType):
        owner, wrapper = wrapper, type(wrapper).__call__
    if not isinstance(wrapper, FunctionType):
        return None
    code = wrapper.__code__
    if not code.co_flags & inspect.CO_VARARGS or _CALL_WITH_STAR not in code.co_code[::2]:
        return None
    held = list(getattr(owner, "__dict__", {}).values())
    for cell in wrapper.__closure__ or ():
        with suppress(ValueError):  # it is empty
            held.append(cell.cell_contents)
    return [each for each in held if callable(each) and not isinstance(each, type)]
