"""Evidence for the verifier: AMD's own, and look-alikes that need no outside data."""

import pytest
from testkit.formats import look_alikes
from testkit.shared_data import shared_data
from wallet._attestation.chain import AMD_ROOTS


@pytest.fixture(scope="session")
def _look_alikes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("amd")
    return folder, look_alikes.write(folder)


@pytest.fixture(params=["genuine", "look-alike"])
def amd(request, monkeypatch):
    """A folder of reports for `Case`. The look-alikes' roots count as AMD's during the test."""
    if request.param == "genuine":
        return shared_data("amd")
    folder, roots = request.getfixturevalue("_look_alikes")
    for fingerprint, product in roots.items():
        monkeypatch.setitem(AMD_ROOTS, fingerprint, product)
    return folder
