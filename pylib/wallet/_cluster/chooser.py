"""Tells Ray which replicas may take a request. Of those, Ray takes the one with the least load."""

import random
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from ray.serve.request_router import FIFOMixin, MultiplexMixin, RequestRouter

from wallet._cluster.plan import WAITING


class Wish(NamedTuple):
    """The argument of `choose_replica`. `tell` gets the URL of each node that Ray has now."""

    among: Collection[str]
    preferred: Collection[str]
    tell: Callable[[dict[str, str]], None]

    @property
    def queue(self) -> str:
        """Its multiplexed model id. Ray gives a replica to the oldest request with the same id."""
        return ",".join(sorted(self.among)) or "*"


class Chooser(FIFOMixin, MultiplexMixin, RequestRouter):  # type: ignore[misc]
    @property
    def max_num_routing_tasks(self) -> int:
        """One for each request, so that those that wait for a full node hold up no others."""
        return WAITING

    async def choose_replicas(
        self, candidate_replicas: list[Any], pending_request: Any
    ) -> list[list[Any]]:
        """Lists of replicas, which Ray tries in order. It asks again until one has room."""
        pending_request.routing_context.should_backoff = True
        wish: Wish = pending_request.args[0]
        names = {each: each.replica_metadata["name"] for each in candidate_replicas}
        wish.tell({name: each.replica_metadata["url"] for each, name in names.items()})
        # Ray cannot fail a request. One whose nodes have left gets any, and its sender sees that.
        allowed = [each for each in names if names[each] in wish.among] or list(names)
        free = self.select_available_replicas(allowed)
        random.shuffle(free)  # of equal loads, Ray takes the first
        return [[each for each in free if names[each] in wish.preferred], free]
