"""The rules of the package's layers that import-linter cannot see."""

import ast

import click
import pytest
from wallet._build.firmware import PACKAGE
from wallet._cli import main


@pytest.mark.parametrize("layer", ["_attestation", "_formats"])
def test_formats_and_attestation_use_no_builtin_that_does_io(layer):
    files = list((PACKAGE / layer).rglob("*.py"))
    assert files
    for file in files:
        calls = (each for each in ast.walk(ast.parse(file.read_text())) if type(each) is ast.Call)
        called = {ast.unparse(call.func) for call in calls}
        assert not called & {"input", "io.open", "open", "print"}, file


def test_each_command_that_help_lists_exists():
    context = click.Context(main)
    names = main.list_commands(context)
    assert [main.get_command(context, name).name for name in names] == names
