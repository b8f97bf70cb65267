"""Twenty boots in a row, for `make boots`. They take too long for `make test`."""

import pytest
from testkit.guest import linux
from testkit.machines.in_guest import call
from wallet import _node


@pytest.mark.parametrize("number", range(1, 21))
def test_a_node_boots_with_both_vcpus(number):
    with _node.booted() as node:
        assert call(node, linux.usable_cpus) == {0, 1}
