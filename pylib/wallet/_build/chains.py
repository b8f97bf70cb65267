"""Turns the chains of a wallet.toml, which nest, into the flat ones of a policy."""

from collections.abc import Callable, Collection, Mapping, Sequence

from wallet._errors import WalletError
from wallet._formats.chain import MAX_STAGES, Step

# A function's or a chain's name, or those of a fan-out's branches.
Stages = Sequence[str | Sequence[str]]


def flatten(
    name: str,
    chains: Mapping[str, Stages],
    functions: Collection[str],
    blame: Callable[[str, str], WalletError],
) -> tuple[Step, ...]:
    """The stages of the chain `name`. `blame` makes the error for a problem with one chain."""
    steps: list[Step] = []

    def add(path: tuple[str, ...], inputs: tuple[int, ...]) -> int:
        """Adds the last of `path`, which those before it led to, and gives its result's number."""
        *outer, own = path
        if own in functions:
            if len(steps) == MAX_STAGES:
                raise blame(name, f"it runs more than {MAX_STAGES} functions")
            steps.append(Step(own, inputs))
            return len(steps)
        if own not in chains:
            raise blame(outer[-1], f"there is no function or chain {own}")
        if own in outer:
            raise blame(outer[-1], f"it makes a cycle: {' -> '.join(path[outer.index(own) :])}")
        if not isinstance(chains[own][-1], str):
            raise blame(own, "it ends in a fan-out; add a stage that takes the branches' results")
        for stage in chains[own]:
            branches = [stage] if isinstance(stage, str) else stage
            inputs = tuple([add((*path, branch), inputs) for branch in branches])
        return inputs[0]

    add((name,), (0,))
    return tuple(steps)
