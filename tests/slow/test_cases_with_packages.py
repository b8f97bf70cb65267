"""The reported faults whose functions install packages."""

import pytest
from testkit.functions import cases

RESULTS = {
    "cbor2-pin": "2.8.0",
    "esm-with-dependency": 2000,
    "pyproject-ignored": "1.16.0",
    "utf16-requirements": "1.16.0",
}


def test_every_case_has_a_test():
    tested = {*cases.LIGHT, *RESULTS, "objectid-repeats", "silent-downgrade"}
    assert {each.name for each in cases.folder().iterdir() if each.is_dir()} == tested


@pytest.mark.parametrize("case", RESULTS)
def test_a_case_gives_its_right_value(node, case):
    cases.check(node, case, RESULTS[case], "")


def test_each_request_makes_another_object_id(node):
    ids, _ = cases.run(node, "objectid-repeats", *["--input", "{}"] * 5)
    # The first four bytes are the time, which would tell the requests apart by itself.
    assert len({each[8:] for each in ids}) == 5


def test_a_package_without_a_wheel_is_named_and_causes_no_downgrade(node):
    results, said = cases.run(node, "silent-downgrade", status=1)
    assert (results, "docopt" in said) == ([], True)
    results, said = cases.run(node, "silent-downgrade", "--build-from-source")
    assert (results, "| 0.5.14\n" in said) == (["四十二"], True)
