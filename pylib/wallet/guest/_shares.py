"""Decides which requests may compute now. It has no threads and no clock of its own.

A request computes only while it holds a *slot*. Linux shares time equally between the holders, so
an app's share of the slots is its share of the time.
"""

from collections import Counter, OrderedDict, deque
from collections.abc import Iterator
from typing import Generic, TypeVar

# For an app that has the node to itself. More would only take each other's caches and locks.
SLOTS_PER_CPU = 2
# Of all apps together, unless the node has more vCPUs than that.
MAX_SLOTS = 32
# Of one app. A request holds memory from when it begins until it has left, with or without a slot.
MAX_BEGUN = 32
# Once all apps together have begun this many for each slot, none goes past its equal part of them.
BEGUN_PER_SLOT = 2
# An app keeps a vCPU for this long after a request, as its caller's next is often on its way.
RESERVED_SECONDS = 0.2
# For this long after it, other apps get short time slices.
COMPANY_SECONDS = 2.0

# An app's queues, which take turns: requests that have slept or done I/O, that have yet to begin,
# and that have made way.
WOKEN, NEW, PAUSED = range(3)

Ticket = TypeVar("Ticket")


class _App(Generic[Ticket]):
    def __init__(self) -> None:
        self.held = 0
        self.queued = 0
        self.most_begun = MAX_BEGUN
        self.queues: tuple[deque[Ticket], ...] = (deque(), deque(), deque())
        self.last_queue = PAUSED


class Shares(Generic[Ticket]):
    """The slots of a node with `cpus` vCPUs. Its owner calls `grants` after each change."""

    def __init__(self, cpus: int) -> None:
        self._cpus = cpus
        self._free = max(MAX_SLOTS, SLOTS_PER_CPU * cpus)
        # By app: the requests that have had a first slot, and have not left.
        self._begun: Counter[bytes] = Counter()
        self._plenty = BEGUN_PER_SLOT * self._free
        # Those that hold a slot or want one. The last has had one most recently.
        self._apps: OrderedDict[bytes, _App[Ticket]] = OrderedDict()
        # When each app's last request ended, the latest last.
        self._ended: OrderedDict[bytes, float] = OrderedDict()

    @property
    def waiting(self) -> int:
        return sum(len(app.queues[NEW]) for app in self._apps.values())

    def has_company(self, id: bytes, now: float) -> bool:
        """Whether an app that holds a slot should expect another to want its vCPU."""
        return len(self._apps) > 1 or self._reserved(id, now - COMPANY_SECONDS, 1) > 0

    def take(self, id: bytes, queue: int, now: float, limit: int | None = None) -> bool:
        """Take a slot if that passes nobody over. Otherwise `ask`.

        `limit` is the app's own on its requests in progress. One that gets a slot as NEW has begun,
        and must `leave`.
        """
        app = self._app(id)
        if queue == NEW:
            app.most_begun = min(limit or MAX_BEGUN, MAX_BEGUN)
        if app.queued or not self._has_room(id, app, now):
            return False
        if queue == NEW and not self._may_begin(id, app):
            return False
        self._give(id, app, queue)
        return True

    def ask(self, id: bytes, ticket: Ticket, queue: int) -> None:
        app = self._app(id)
        app.queues[queue].append(ticket)
        app.queued += 1

    def withdraw(self, id: bytes, ticket: Ticket, queue: int) -> None:
        app = self._apps[id]
        app.queues[queue].remove(ticket)
        app.queued -= 1
        self._forget_if_idle(id, app)

    def give_back(self, id: bytes) -> None:
        app = self._apps[id]
        app.held -= 1
        self._free += 1
        self._forget_if_idle(id, app)

    def leave(self, id: bytes) -> None:
        if left := self._begun.pop(id) - 1:
            self._begun[id] = left

    def note_end(self, id: bytes, now: float) -> None:
        """One of the app's requests has been served."""
        ended = self._ended
        ended[id] = now
        ended.move_to_end(id)
        if len(ended) > MAX_SLOTS + self._cpus:
            ended.popitem(last=False)

    def grants(self, now: float) -> Iterator[Ticket]:
        """The waiting tickets that now get a slot: one for each app in turn."""
        while self._free:
            for id, app in self._apps.items():
                if app.queued and self._has_room(id, app, now) and (queue := self._next(id, app)):
                    break
            else:
                return
            self._apps.move_to_end(id)
            app.queued -= 1
            self._give(id, app, app.last_queue)
            yield queue.popleft()

    def _give(self, id: bytes, app: _App[Ticket], queue: int) -> None:
        app.held += 1
        self._free -= 1
        if queue == NEW:
            self._begun[id] += 1

    def _app(self, id: bytes) -> _App[Ticket]:
        return self._apps.get(id) or self._apps.setdefault(id, _App())

    def _forget_if_idle(self, id: bytes, app: _App[Ticket]) -> None:
        if not (app.held or app.queued):
            del self._apps[id]

    def _has_room(self, id: bytes, app: _App[Ticket], now: float) -> bool:
        if not (self._free and app.held):
            return self._free > 0
        cpus = self._cpus
        if not self.has_company(id, now):
            return app.held < SLOTS_PER_CPU * cpus
        # An equal part of the vCPUs, and whatever the others do not want of theirs.
        left = cpus - app.held - 1 - self._reserved(id, now - RESERVED_SECONDS, cpus)
        for other_id, other in self._apps.items():
            if left < 0:
                break
            if other is not app:
                stuck = 0 if self._may_begin(other_id, other) else len(other.queues[NEW])
                left -= min(other.held + other.queued - stuck, app.held + 1)
        return left >= 0

    def _reserved(self, id: bytes, since: float, most: int) -> int:
        """How many other apps, up to `most`, want no slot but have been served `since` then."""
        count = 0
        for other, when in reversed(self._ended.items()):
            if when < since or count == most:
                break
            count += other != id and other not in self._apps
        return count

    def _next(self, id: bytes, app: _App[Ticket]) -> deque[Ticket] | None:
        for step in (1, 2, 3):
            number = (app.last_queue + step) % 3
            if app.queues[number] and (number != NEW or self._may_begin(id, app)):
                app.last_queue = number
                return app.queues[number]
        return None

    def _may_begin(self, id: bytes, app: _App[Ticket]) -> bool:
        begun, plenty = self._begun, self._plenty
        own = begun.get(id, 0)
        return own < app.most_begun and (own * len(begun) < plenty or begun.total() < plenty)
