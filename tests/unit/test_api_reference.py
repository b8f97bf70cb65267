"""docs/api.md has every public Python name, with the arguments that the code takes."""

import ast
import dataclasses
import importlib
import inspect
import re
import textwrap

import pytest
import wallet
from wallet import guest, testing
from wallet._attestation import Verified
from wallet._build.firmware import CHECKOUT
from wallet._client.receipt import Proved
from wallet._client.request import Request, Result
from wallet._local import runtime
from wallet._provider.journal import Gap, Journal, Record
from wallet._provider.keys import Certified
from wallet._provider.management import Management, Release
from wallet._provider.provider import Build, Rollout
from wallet.guest._device import Info

PAGE = (CHECKOUT / "docs/api.md").read_text()
SECTIONS = dict(re.findall(r"^### `?([\w.]+)`?\n(.*?)(?=^#|\Z)", PAGE, re.M | re.S))

IN_A_TRUSTLET = {f"wallet.{name}": getattr(runtime.api, name) for name in runtime.api.__all__}
EXPORTED = {
    name: getattr(module, name) for module in (wallet, guest, testing) for name in module.__all__
}
# Users get these from a call, or as an argument, and never import them.
HANDED_OUT = (
    *(Info, Proved, Request, Result, Verified),
    *(Build, Certified, Gap, Journal, Management, Record, Release, Rollout),
)
CLASSES = {
    cls.__name__: cls
    for cls in (
        *filter(inspect.isclass, EXPORTED.values()),
        *HANDED_OUT,
        runtime.handlers.Context,
        runtime.storage,
        runtime.nosql,
    )
    if not issubclass(cls, Exception)
}


def entries(text: str) -> dict[str, str]:
    """Each name in the first column of a table, with what follows it, such as `(a, b=1)`."""
    cells = re.findall(r"^\| (.*?) \|", text, re.M)
    return dict(re.findall(r"`(?:await |\w+\.)?(\w+)(\(.*?\))?`", " ".join(cells)))


def members(cls: type) -> set[str]:
    """The public methods, properties, fields and attributes that Wallet gives `cls`."""
    names = set()
    for base in cls.__mro__:
        if base.__module__.partition(".")[0] in ("abc", "builtins", "typing"):
            continue
        names |= vars(base).keys()
        if dataclasses.is_dataclass(base):
            names |= {field.name for field in dataclasses.fields(base)}
        names |= {
            node.attr
            for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(base))))
            if isinstance(node, ast.Attribute)
            and isinstance(node.ctx, ast.Store)
            and ast.unparse(node.value) == "self"
        }
    return {name for name in names if not name.startswith("_")}


def check_arguments(function: object, shown: str) -> None:
    assert callable(function)
    written = ast.parse(f"def f{shown}: pass").body[0].args
    taken = [name for name in inspect.signature(function).parameters if name != "self"]
    listed = [*written.args, written.vararg, *written.kwonlyargs, written.kwarg]
    assert [each.arg for each in listed if each] == [
        name for name in taken if not name.startswith("_")
    ], function


def test_every_exported_name_is_listed():
    plugin = (CHECKOUT / "pylib/pytest_wallet.py").read_text()
    fixtures = re.findall(r"^def ([a-z]\w*)", plugin, re.M)
    assert fixtures
    assert {*EXPORTED, *IN_A_TRUSTLET, *fixtures} - {*SECTIONS, *entries(PAGE)} == set()


@pytest.mark.parametrize("name", sorted(CLASSES))
def test_a_class_is_listed_with_exactly_its_public_members(name):
    cls, listed = CLASSES[name], entries(SECTIONS[name])
    # These two sections also have the errors that their modules export beside the class.
    beside = inspect.getmodule(cls).__all__ if cls in (runtime.storage, runtime.nosql) else ()
    assert {name, *listed} == {name, *members(cls), *beside}
    for member, shown in listed.items():
        target = cls if member == name else getattr(cls, member, None)
        if shown or inspect.isroutine(target):
            check_arguments(target, shown)


@pytest.mark.parametrize("name", sorted(IN_A_TRUSTLET))
def test_a_handlers_module_is_listed_with_exactly_its_names(name):
    module, listed = IN_A_TRUSTLET[name], entries(SECTIONS[name])
    assert listed.keys() == set(module.__all__) == set(importlib.import_module(name).__all__)
    for member, shown in listed.items():
        if inspect.isfunction(target := getattr(module, member)):
            check_arguments(target, shown)
