"""Twenty boots in a row, for `make boots`. They take too long for `make test`."""

import pytest
from testkit.machines.in_guest import python
from wallet import _node


@pytest.mark.parametrize("number", range(1, 21))
def test_a_node_boots_with_both_vcpus(number):
    with _node.booted() as node:
        assert python(node, "import os; print(os.sched_getaffinity(0))") == {0, 1}
