"""Takes a one-shot request, and each intermediate that comes of it, to a node that can run it."""

from collections.abc import Sequence

from wallet._client.node import Node
from wallet._errors import (
    OutcomeUnknown,
    Replayed,
    Unavailable,
    VerificationError,
    WalletError,
    summarise,
)
from wallet._formats.policy import Plan
from wallet._formats.records import Refused
from wallet._formats.routing import is_intermediate, route


class Courier:
    """Nothing here is trusted: the reply's receipts show which way the request really took."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        # The node that last ran each function, which is asked first.
        self._places: dict[str, Node] = {}

    def carry(self, plan: Plan, message: bytes) -> bytes:
        """The sealed reply to the request `message`."""
        position = 0
        while is_intermediate(message := self._deliver(plan, position, message)):
            position, before = route(message, "intermediate").position, position
            if not before < position < len(plan.rules):
                raise Refused("intermediate", "it is not for a later stage of the chain")
        return message

    def _deliver(self, plan: Plan, position: int, message: bytes) -> bytes:
        """Goes on to another node only after one has said that it ran nothing."""
        function = plan.rules[position].name
        refusals: list[WalletError] = []
        for node in sorted(self._nodes, key=lambda node: node is not self._places.get(function)):
            try:
                answer = node.invoke(message)
            except Replayed as error:
                raise OutcomeUnknown(f"{function} may have run: {error}") from error
            except (Unavailable, VerificationError) as refusal:
                refusals.append(refusal)
            else:
                self._places[function] = node
                return answer
        why = summarise(f"no node took {function}", refusals)
        if position > 0:
            raise OutcomeUnknown(f"{plan.name} stopped after stage {position}, as {why}")
        raise why
