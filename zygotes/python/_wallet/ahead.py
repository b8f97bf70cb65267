"""Does once, for the snapshot, what each request would otherwise do on its first use of something.

All of it follows from measured input: the modules that are loaded, and the code of the handler's.
None of it calls the handler, and a step that fails is left to the request.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from opcode import opmap
from types import CodeType
from typing import Any

from _wallet import importer, watch

# CPython specialises a function's bytecode after 8 calls.
REHEARSALS = 10
# These print, open a browser or run a program when they are imported, or change how others behave.
_NOT_AHEAD = {"antigravity", "idlelib", "pdb", "readline", "rlcompleter", "this", "__main__"}
# And this draws randomness, which would keep the function's own import out of the snapshot.
_NOT_AHEAD.add("crypt")
# What the standard library imports inside the function of that name.
_IMPORTED_BY = {
    "getaddrinfo": ("encodings.idna",),
    "make_archive": ("tarfile", "zipfile"),
    "run_in_executor": ("concurrent.futures.thread",),
    "strptime": ("_strptime",),
    "to_thread": ("concurrent.futures.thread",),
    "unpack_archive": ("tarfile", "zipfile"),
}
_CONFIGURING = ({"environ"}, {"environb"}, {"putenv"}, {"sys", "path"})
_TEMPLATE = "<p>{{ a.b | e }}{% for c in d if c %}\n{{ c }}{% endfor %}{# #}</p>"


def _jinja(jinja2: Any) -> None:
    # `Template` would keep an environment, without the filters that the function goes on to add.
    for _ in range(REHEARSALS):
        jinja2.Environment().from_string(_TEMPLATE).render(a={"b": ""}, d=[0, 1])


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


def prepare(module: Any, code: CodeType | None) -> None:
    """For the handler's module, which has just run, and its code if that is at hand."""
    # It gains nothing in a request. And a standard module might import the function's namesake of
    # another, and so run that early.
    if not watch.is_on or importer.has_namesakes():
        return
    if not code:
        with suppress(Exception):  # a native module has none
            code = module.__spec__.loader.get_code(module.__spec__.name)
    if code and (functions := _functions(code)):
        _import_late_modules(functions)
    for name in list(filter(sys.modules.__contains__, _primers)):
        with suppress(Exception):
            _primers.pop(name)(sys.modules[name])


def _import_late_modules(functions: list[CodeType]) -> None:
    """Those of the standard library that `functions` import when they run.

    Any other package may have to be configured first, which only the function knows. So may these,
    if one of them can change the variables or the path.
    """
    if any(each.issubset(function.co_names) for function in functions for each in _CONFIGURING):
        return
    for function in functions:
        for name in function.co_names:
            for module in _IMPORTED_BY.get(name, ()):
                _import(module)
        if opmap["IMPORT_NAME"] in function.co_code[::2]:
            for module, members in _imports(function):
                _import(module, members)


def _functions(code: CodeType) -> list[CodeType]:
    """Those in `code`, at any depth, that name anything."""
    found = []
    for constant in code.co_consts:
        if type(constant) is CodeType:
            found += [constant] * bool(constant.co_names) + _functions(constant)
    return found


def _imports(function: CodeType) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each absolute import of a standard module, with the names that it takes from that."""
    instructions = __import__("dis").get_instructions(function)
    steps = [step for step in instructions if step.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        is_absolute = step.opname == "IMPORT_NAME" and level.argval == 0
        if is_absolute and step.argval.partition(".")[0] in sys.stdlib_module_names:
            yield step.argval, members.argval or ()


def _import(name: str, members: tuple[str, ...] = ()) -> None:
    if _NOT_AHEAD.isdisjoint((*name.split("."), *members)):
        with suppress(Exception):
            __import__(name, fromlist=members)
