"""Does once, for the snapshot, what each request would otherwise do on its first use of something.

All of it follows from measured input: the modules that are loaded, and the code of the handler's.
None of it calls the handler, and a step that fails is left to the request.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType
from typing import Any

from _wallet import importer, watch

# CPython specialises a function's bytecode after 8 calls.
REHEARSALS = 10
# These print, open a browser or run a program when they are imported, or change how others behave.
_NOT_AHEAD = {"antigravity", "idlelib", "pdb", "readline", "rlcompleter", "this", "__main__"}
# What the standard library imports inside the function of that name.
_IMPORTED_BY = {
    "getaddrinfo": ("encodings.idna",),
    "make_archive": ("tarfile", "zipfile"),
    "run_in_executor": ("concurrent.futures.thread",),
    "strptime": ("_strptime",),
    "to_thread": ("concurrent.futures.thread",),
    "unpack_archive": ("tarfile", "zipfile"),
}
_TEMPLATE = "<p>{{ a.b | e }}{% for c in d if c %}\n{{ c }}{% endfor %}{# #}</p>"


def _jinja(jinja2: Any) -> None:
    for _ in range(REHEARSALS):
        jinja2.Template(_TEMPLATE).render(a={"b": ""}, d=[0, 1])


def _storage(objects: Any) -> None:
    """OpenSSL looks up each algorithm when it is first used. The key and the data are made up."""
    from _wallet.store.memory import Memory
    from _wallet.store.sealing import Sealer
    from _wallet.store.store import Store

    def rehearse() -> None:
        stored: dict[str, bytes] = {}
        files = objects.Objects(Store(lambda: Sealer(bytes(32)), Memory(lambda: stored)))
        for _ in range(REHEARSALS):
            files.write("a", "b", b"c")
            files.read("a", "b")

    watch.excuse(rehearse)


# By a library's module: what fills the caches that its first use would. Each runs once.
_primers: dict[str, Callable[[Any], object]] = {
    "PIL.Image": lambda image: image.preinit(),
    "_wallet.store.objects": _storage,
    "http.client": lambda _: _import("encodings.idna"),
    "jinja2": _jinja,
    "requests": lambda _: _import("netrc"),
}


def prepare(code: CodeType | None) -> None:
    """For the handler's module `code`, which has just run. It gains nothing in a request."""
    # A standard module might import the function's namesake of another, and so run that early.
    if not watch.is_on or importer.has_namesakes():
        return
    if code:
        _import_late_modules(code)
    for name in [name for name in _primers if name in sys.modules]:
        with suppress(Exception):
            _primers.pop(name)(sys.modules[name])


def _import_late_modules(code: CodeType) -> None:
    """Those of the standard library that its functions import when they run.

    Any other package may have to be configured first, which only the function knows.
    """
    for function in _functions(code):
        for name in function.co_names:
            for module in _IMPORTED_BY.get(name, ()):
                _import(module)
        if any(map(_may_be_late, function.co_names)):
            for module, members in _imports(function):
                _import(module, members)


def _functions(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield constant
            yield from _functions(constant)


def _may_be_late(name: str) -> bool:
    """Whether it is a standard module that is not loaded, or a package of which some may not be."""
    is_standard = name.partition(".")[0] in sys.stdlib_module_names
    return is_standard and (name not in sys.modules or hasattr(sys.modules[name], "__path__"))


def _imports(function: CodeType) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each absolute import of a standard module, with the names that it takes from that."""
    instructions = __import__("dis").get_instructions(function)
    steps = [step for step in instructions if step.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME" and level.argval == 0 and _may_be_late(step.argval):
            yield step.argval, members.argval or ()


def _import(name: str, members: tuple[str, ...] = ()) -> None:
    if _NOT_AHEAD.isdisjoint((*name.split("."), *members)):
        with suppress(Exception):
            __import__(name, fromlist=members)
