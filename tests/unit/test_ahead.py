"""What a handler would import or set up on its first call is in the snapshot."""

import pytest
from testkit.apps import write
from testkit.functions import host_harness
from wallet._provider import builder

LOADED = """
import sys

def handler(event):
    return [name for name in event if name in sys.modules]
"""


def loaded(folder, source, names, files=None, settings=""):
    """Those of the modules `names` that a request finds loaded, and the log."""
    config = f"version = 1\n[functions.f]\n{settings}"
    write(folder, {"function.py": LOADED + source, "wallet.toml": config, **(files or {})})
    [found], log = host_harness.serve(builder.build(folder).functions["f"], names)
    return found, log


def test_the_standard_modules_that_its_functions_import_are_loaded_and_no_other(tmp_path):
    many = ", ".join(f"x.a{number}" for number in range(300))
    source = f"""
class Later:
    def method(self, x):
        {many}
        import csv, winreg, this, helper
        from xml.etree import ElementTree
        from .colorsys import nothing
        return x.quopri, lambda: x.strptime
"""
    wanted = ["csv", "xml.etree.ElementTree", "_strptime"]
    names = [*wanted, "this", "helper", "colorsys", "quopri", "zipfile"]
    assert loaded(tmp_path, source, names, {"helper.py": "print('run')"}) == (wanted, "")


def test_a_module_that_draws_is_left_to_the_request(tmp_path):
    source, settings = "def later(): import crypt", 'runtime = "python3.11"'
    assert loaded(tmp_path, source, ["crypt"], settings=settings) == ([], "")


def test_no_module_of_the_function_runs_early_for_having_a_standard_name(tmp_path):
    source, files = "def later(): import shlex", {"shlex.py": "print('run')"}
    assert loaded(tmp_path, source, ["shlex"], files) == ([], "")


@pytest.mark.parametrize("change", ["os.environ['A'] = ''", "sys.path.insert(0, 'vendor')"])
def test_no_import_comes_ahead_of_what_may_configure_it(tmp_path, change):
    source = f"def first(): {change}\ndef then(): import csv"
    assert loaded(tmp_path, source, ["csv"]) == ([], "")


def test_a_handler_in_a_package_is_read_too_and_no_other_needs_the_disassembler(tmp_path):
    files = {"inner/app.py": f"{LOADED}def later(): import csv"}
    settings = 'handler = "inner.app.handler"'
    assert loaded(tmp_path, "", ["csv"], files, settings) == (["csv"], "")
    assert loaded(tmp_path, "def later(x): return x.json, x.code", ["dis"]) == ([], "")


def test_jinja_is_primed_and_still_takes_a_filter_that_is_added_later(tmp_path):
    source = """if True:
    import jinja2.filters, jinja2.lexer
    def handler(event):
        primed = len(jinja2.lexer._lexer_cache)
        jinja2.filters.FILTERS["shout"] = str.upper
        return [primed, jinja2.Template("{{ 'a' | shout }}").render()]
    """
    assert loaded(tmp_path, source, 0, {"requirements.txt": "jinja2==3.1.6"}) == ([1, "A"], "")


def test_a_library_has_what_its_first_use_imports_and_storage_stays_in_the_snapshot(tmp_path):
    names = ["encodings.idna", "_wallet.store.memory"]
    assert loaded(tmp_path, "import http.client", names, settings="storage = true") == (names, "")
