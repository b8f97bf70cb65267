import os

import pytest
from testkit import packages
from testkit.apps import write_wheel


@pytest.fixture
def shelf(tmp_path):
    """Wheels that no cache has seen: top needs under, and that has a release too new for it."""
    packages.pins()  # before a test changes where packages are looked for
    folder, source = tmp_path / "wheels", f"# {os.urandom(8).hex()}"
    write_wheel(folder, "top", source=source, requires=["under<2"])
    for name, version in (("under", "1.0"), ("under", "2.0"), ("other", "1.0")):
        write_wheel(folder, name, version, source)
    return folder
