"""Data from outside the project, which lies in `../shared/data` beside the checkout."""

import os
from pathlib import Path

import pytest

from testkit import TESTS

DATA = TESTS.parents[1] / "shared/data"


def shared_data(name: str) -> Path:
    """The folder `name`. Without it the test is skipped, or fails if `CI` is set."""
    if not (folder := DATA / name).is_dir():
        if os.environ.get("CI"):
            pytest.fail(f"{folder} is missing, and CI may skip no test for that", pytrace=False)
        pytest.skip(f"{folder} is missing")
    return folder
