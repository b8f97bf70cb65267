"""The reported faults whose functions need no package."""

import pytest
from testkit.functions import cases


@pytest.mark.parametrize("case", cases.LIGHT)
def test_a_case_gives_its_right_value(node, case):
    cases.check(node, case, *cases.LIGHT[case])
