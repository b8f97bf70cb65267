"""Has Ray choose the node for a call or a one-shot request, among those that can run it."""

import threading
from collections import OrderedDict
from collections.abc import Collection, Iterator
from contextlib import ExitStack

from wallet._client.remote import RemoteNode
from wallet._cluster.directory import Directory
from wallet._cluster.members import Router, Slot
from wallet._errors import (
    Busy,
    OutcomeUnknown,
    Replayed,
    Unavailable,
    VerificationError,
    WalletError,
    summarise,
)
from wallet._formats.routing import Route, is_intermediate, route

_MAX_HOPS = 32  # a chain has no more stages
_WARM_KEYS = 1 << 14
_REFUSALS = Unavailable | VerificationError


class Placer:
    """Sends a message on only after a node has said that it has never run it."""

    def __init__(self, router: Router, directory: Directory) -> None:
        self._router, self._directory = router, directory
        self._lock = threading.Lock()
        # The nodes that have run each function or stage. Those that ran longest ago are forgotten.
        self._warm: OrderedDict[object, frozenset[str]] = OrderedDict()

    def place(self, app: bytes, policy: bytes, name: str) -> Slot | None:
        """Room on a node that has just said that it has every stage. None if some have a part."""

        def is_whole(node: RemoteNode) -> bool:
            return node.place(app, policy, name) is not None

        head = Route(app, name, policy=policy)
        answers: dict[str, bool | WalletError] = {}
        among: list[str] = []
        while among or not answers:
            with ExitStack() as unless_whole:
                slot = self._reserve(head, among)
                unless_whole.callback(slot.release)
                try:
                    if is_whole(self._directory.node(slot.name)):
                        unless_whole.pop_all()
                        return slot
                    answers[slot.name] = False
                except WalletError as error:
                    answers[slot.name] = error
            if not isinstance(answers[slot.name], Busy):
                self._mark(head, slot.name, warm=False)  # it may have taken over another's name
            others = [each for each in among or self._directory.names() if each not in answers]
            if not among:
                found = self._directory.survey(others, is_whole)
                answers |= {each: said for each, said in found.items() if said is not True}
            among = [each for each in others if each not in answers]
        refusals = [each for each in answers.values() if isinstance(each, WalletError)]
        # Only a node with every stage is busy, and load is no reason to give up the channel.
        if len(refusals) < len(answers) and not any(isinstance(each, Busy) for each in refusals):
            return None
        kept = [each if isinstance(each, _REFUSALS) else Unavailable(each) for each in refusals]
        raise summarise("no node took it", kept)

    def send(self, slot: Slot, message: bytes) -> tuple[bytes, str | None]:
        """The answer of the slot's node, and how it started."""
        answer, start = slot.send(message)
        if isinstance(answer, WalletError):
            raise answer
        self._mark(route(message), slot.name, warm=True)
        return answer, start

    def carry(self, request: bytes) -> tuple[bytes, str | None]:
        """The sealed reply to a one-shot request, and how its first stage started."""
        answer, start = self._deliver(request)
        try:
            for _ in range(_MAX_HOPS):
                if not is_intermediate(answer):
                    return answer, start
                answer, _ = self._deliver(answer)
            raise WalletError(f"it was handed on more than {_MAX_HOPS} times")
        except WalletError as error:
            # Stages have run, so this must not read as "safe to retry".
            raise OutcomeUnknown(f"{route(request).name} stopped part way: {error}") from error

    def _deliver(self, message: bytes) -> tuple[bytes, str | None]:
        refusals: list[WalletError] = []
        for slot in self._slots(route(message), refusals):
            try:
                return self.send(slot, message)
            except Replayed:
                raise  # another monitor would run it a second time
            except (Unavailable, VerificationError) as refusal:
                refusals.append(refusal)
        raise summarise("no node took it", refusals)

    def _slots(self, head: Route, refusals: list[WalletError]) -> Iterator[Slot]:
        """Ray's choice, then each other node: Ray cannot know which of them have the stage."""
        chosen = self._reserve(head)
        yield chosen
        for name in self._directory.names():
            if name != chosen.name:
                try:
                    yield self._reserve(head, [name])
                except Busy:
                    raise
                except Unavailable as gone:
                    refusals.append(gone)

    def _reserve(self, head: Route, among: Collection[str] = ()) -> Slot:
        with self._lock:
            warm = self._warm.get(_key(head), ())
        slot = self._router.reserve(among, warm)
        self._directory.names()  # for the address of the node that has this name now
        return slot

    def _mark(self, head: Route, node: str, warm: bool) -> None:
        with self._lock:
            others = self._warm.pop(_key(head), frozenset()) - {node}
            if nodes := others | {node} if warm else others:
                self._warm[_key(head)] = nodes
            if len(self._warm) > _WARM_KEYS:
                self._warm.popitem(last=False)


def _key(head: Route) -> object:
    return head.policy, head.name, head.position
