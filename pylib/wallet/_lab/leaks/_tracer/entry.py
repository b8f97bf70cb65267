"""The first traced frames of a request. They call the handler as the zygote's bootstrap does."""

from collections.abc import Callable, Coroutine
from importlib import import_module
from types import CoroutineType
from typing import Any

from .calls import reply


def serve(handler: Callable[..., Any], event: Any, context: list[Any]) -> None:
    result = handler(event, *context)
    if isinstance(result, CoroutineType):
        import_module("asyncio").run(_finish(result))
    else:
        reply(result)


async def _finish(result: Coroutine[Any, Any, Any]) -> None:
    reply(await result)
