"""The globs of a function's `patterns`."""

import pytest
from testkit.apps import write
from wallet._build.function import select

FILES = [".env", "a.json", "app.py", "data/big.csv", "data/deep/keep.csv", "lib/b.json"]


@pytest.mark.parametrize(
    ("patterns", "packed"),
    [
        (["!*.json"], ["app.py", "data/big.csv", "data/deep/keep.csv", "lib/b.json"]),
        (["!**/*.{json,csv}"], ["app.py"]),
        (["!**", "./app.py", "data/deep/**", ".env"], ["app.py", "data/deep/keep.csv"]),
        (["!**", "**/keep.*"], ["data/deep/keep.csv"]),
        (["data/**", "!./data/**", "!{lib,other}/**"], ["a.json", "app.py"]),
    ],
)
def test_the_last_pattern_that_fits_has_the_say(tmp_path, patterns, packed):
    selection = select(write(tmp_path, dict.fromkeys(FILES, "")), patterns=patterns)
    assert sorted(selection.files) == packed


def test_a_folder_from_which_nothing_can_be_taken_back_is_not_searched(tmp_path):
    selection = select(write(tmp_path, dict.fromkeys(FILES, "")), patterns=["!**", "lib/*.json"])
    assert (list(selection.files), "data" in selection.left_out) == (["lib/b.json"], True)
