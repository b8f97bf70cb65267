"""Runs tests on Gramine too, where one is installed."""

from contextlib import contextmanager

import pytest
from wallet._build import gramine_install, gramine_manifest, project

# For a module. Its own fixtures that build must ask for `libos`, so that they are made for each.
on_both = pytest.mark.usefixtures("libos")
current = "wallet"


def only_on(libos):
    """For a test in such a module."""
    return pytest.mark.parametrize("libos", [libos], indirect=True)


def installed():
    """The installed Gramine. Without one, the test is skipped."""
    try:
        return gramine_install.find()
    except gramine_install.NotInstalled:
        pytest.skip(f"Gramine is not installed: {gramine_install.VARIABLE} can name it")


@contextmanager
def building_on(libos):
    with pytest.MonkeyPatch.context() as patch:
        if libos == "gramine":
            installed()
            load = project.load
            patch.setattr(project, "load", lambda *path, **more: load(*path, **more).on(libos))
            # Many of the shared tests have a child.
            patch.setitem(gramine_manifest._DEFAULTS, "sys.disallow_subprocesses", False)
            patch.setitem(globals(), "current", libos)
        yield
