"""A test whose outside data is missing is skipped on a laptop, and fails in CI."""

import pytest
from testkit import shared_data

SKIP, FAIL = pytest.skip.Exception, pytest.fail.Exception


@pytest.mark.parametrize(("ci", "outcome"), [("", SKIP), ("true", FAIL)])
def test_missing_data(tmp_path, monkeypatch, ci, outcome):
    monkeypatch.setattr(shared_data, "DATA", tmp_path)
    monkeypatch.setenv("CI", ci)
    with pytest.raises((SKIP, FAIL), match="is missing") as caught:
        shared_data.shared_data("amd")
    assert caught.type is outcome
    (tmp_path / "amd").mkdir()
    assert shared_data.shared_data("amd") == tmp_path / "amd"
