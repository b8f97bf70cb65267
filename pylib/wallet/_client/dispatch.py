"""Takes a request to a node that runs it, and never to a second one while the first might."""

from collections.abc import Iterator, Sequence

from wallet._client.courier import Courier
from wallet._client.node import Node
from wallet._client.request import Draft, Result
from wallet._client.sessions import Sessions
from wallet._errors import (
    Unanswered,
    Unavailable,
    Unreachable,
    VerificationError,
    WalletError,
    summarise,
)

_REFUSALS = (Unavailable, VerificationError)
# How often a gateway is asked, as the node that it names may fill up or leave before the call.
_PLACINGS = 3


class NotRun(Exception):
    """No monitor has run the request or can, whatever its nodes have said in `error`."""

    def __init__(self, error: WalletError) -> None:
        self.error = error


class Dispatcher:
    """If `listed`, any of `nodes` may lack a function, or be a gateway that stands for several.

    If `certain`, a refusal by a lone node is put to its monitor too, so that it can be a NotRun.
    """

    def __init__(self, nodes: Sequence[Node], listed: bool, certain: bool) -> None:
        self._nodes, self._listed, self._certain = nodes, listed, listed or certain
        self._courier = Courier(nodes)
        # The node that has every stage of each entry point, as far as we know.
        self._places: dict[str, Node] = {}

    def invoke(self, draft: Draft, sessions: Sessions, receipt: bool) -> Result:
        refusals: list[WalletError] = []
        # Whether each node that answered has every stage.
        whole: list[bool] = []
        for node in self._choices(draft, refusals, whole) if self._listed else self._nodes:
            try:
                return self._call(node, draft, sessions, receipt)
            except NotRun as refusal:
                refusals.append(refusal.error)
        # The provider can read a one-shot request, so a refusal is no reason for one.
        if whole and not any(whole) and draft.plan.is_chain:
            request = draft.one_shot(sessions.appraiser, sessions.caller)
            return request.open(self._courier.carry(draft.plan, request.data))
        if not self._listed:
            raise NotRun(refusals[0])
        lacking = [] if all(whole) else [Unavailable("it is not deployed there")]
        raise NotRun(summarise(f"no node took {draft.plan.name}", [*refusals, *lacking]))

    def _choices(
        self, draft: Draft, refusals: list[WalletError], whole: list[bool]
    ) -> Iterator[Node]:
        """Each node that says that it has every stage. Asking for the next gives up the last."""
        name, keeps_state = draft.plan.name, draft.plan.rules[0].keep_state
        if known := self._places.get(name):
            yield known
            self._places.pop(name, None)
        for node in self._nodes:
            for _ in range(_PLACINGS):
                try:
                    place = node.place(draft.policy.app, draft.policy.digest, name)
                except _REFUSALS as refusal:
                    refusals.append(refusal)
                    break
                whole.append(place is not None)
                if place is None:
                    break
                # A gateway chooses anew for each request, unless a node keeps state for us.
                if place is node or keeps_state:
                    self._places[name] = place
                yield place
                self._places.pop(name, None)
                if place is node or not isinstance(refusals[-1], Unavailable):
                    break

    def _call(self, node: Node, draft: Draft, sessions: Sessions, receipt: bool) -> Result:
        session = sessions.of(node)
        try:
            channel = session.channel()
        except _REFUSALS as error:
            raise NotRun(error) from error
        request = draft.call(
            sessions.appraiser, channel, sequence := channel.next_sequence(), receipt
        )
        try:
            reply = node.invoke(request.data)
        except WalletError as error:
            session.mark(answered=False)
            if isinstance(error, Unreachable):
                raise NotRun(error) from error
            # A connection can be lost before the node has read a byte of it.
            if isinstance(error, Unanswered) and channel.cancel(sequence):
                raise NotRun(Unavailable(f"{error}. The request did not run")) from error
            if isinstance(error, _REFUSALS) and self._certain and channel.cancel(sequence):
                raise NotRun(error) from error
            self._places.pop(draft.plan.name, None)
            raise
        session.mark(answered=True)
        return request.open(reply)
