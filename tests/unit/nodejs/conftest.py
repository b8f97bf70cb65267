import pytest
from testkit.apps import write
from wallet._provider.builder import build


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """Builds the function of some files, with the lines `settings` in its table of wallet.toml."""

    def function(files, settings=""):
        files = {"index.js": files} if isinstance(files, str) else files
        files = files | {"wallet.toml": f"version = 1\n[functions.f]\n{settings}"}
        return build(write(tmp_path_factory.mktemp("app"), files)).functions["f"]

    return function
