"""Chains as a policy has them: flat lists of stages.

Value 0 is the request's input, and value i + 1 the output of stage i.
"""

from dataclasses import dataclass
from itertools import pairwise

from wallet._errors import WalletError

MAX_CHAINS = 64
MAX_STAGES = 32
MAX_ALL_STAGES = 512
MAX_INPUTS = 16


@dataclass(frozen=True)
class Step:
    """A stage: the function, and the values that it takes. Several come to it as a list."""

    function: str
    inputs: tuple[int, ...]


@dataclass(frozen=True)
class Chain:
    name: str
    steps: tuple[Step, ...]
    entry: bool = True

    def __post_init__(self) -> None:
        what = f"the chain {self.name[:80]}"
        if not 1 <= len(self.steps) <= MAX_STAGES:
            raise WalletError(f"{what} does not have from 1 to {MAX_STAGES} stages")
        for position, step in enumerate(self.steps):
            if not 1 <= len(step.inputs) <= MAX_INPUTS:
                raise WalletError(f"{what}: a stage takes from 1 to {MAX_INPUTS} values")
            if any(first >= second for first, second in pairwise((-1, *step.inputs))):
                raise WalletError(f"{what}: a stage's values are not in rising order")
            if step.inputs[-1] > position:
                raise WalletError(f"{what} has a cycle: a stage takes its own or a later value")
        if len({value for step in self.steps for value in step.inputs}) != len(self.steps):
            raise WalletError(f"{what} has a stage whose result no other takes")
