"""A cluster's one address. It carries sealed one-shot requests, and holds no key."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from wallet._agent.openapi import document
from wallet._agent.server import JSON, Endpoint, Exchange, HttpError, Server
from wallet._client.remote import TABLES, RemoteNode
from wallet._cluster.members import Attempt, Member, Router
from wallet._errors import Busy, OutcomeUnknown, Unavailable, VerificationError, WalletError
from wallet._formats import api
from wallet._formats.api import MAX_NODES
from wallet._formats.routing import is_intermediate, route

_MAX_HOPS = 32  # a chain has no more stages
_ONE_NODE = (
    "this is a cluster, which takes one-shot requests only: use `--cluster URL` or "
    "`Client([url], app)`. For a channel, take a node's own address from `wallet cluster status`"
)


class Gateway:
    """Sends a message on only after a node has said that it ran nothing of it."""

    def __init__(self, router: Router) -> None:
        self._router = router
        # Ray keeps every key that it is asked for, so it hears only of those that a node has run.
        self._proven: set[str] = set()
        self._tables: dict[bytes, None] = {}
        self._changed = threading.Condition()
        self._unfinished = 0
        self._draining = False

    def routes(self) -> list[Endpoint]:
        v1, get = api.PREFIX, partial(Endpoint, "GET", gives=(JSON,))
        refuse = partial(Endpoint, "POST", serve=_refuse, limit=api.MAX_MESSAGE)
        return [
            Endpoint(
                "POST", f"{v1}/invoke", self._invoke, "Run a one-shot request", api.MAX_SEALED
            ),
            get(f"{v1}/nodes", self._list, "List the nodes and their own addresses"),
            Endpoint(
                "GET",
                f"{v1}/certificates",
                self._certificates,
                "Get each host's",
                gives=(api.TABLES,),
            ),
            get(f"{v1}/openapi.json", _describe, "Get this description"),
            get("/healthz", lambda exchange: exchange.answer_json(True), "Ask whether it answers"),
            get("/readyz", self._ready, "Ask whether it takes requests, and has a node"),
            refuse(f"{v1}/attest", summary="Always refused: ask a node"),
            refuse(f"{v1}/channel", summary="Always refused: ask a node"),
        ]

    def carry(self, message: bytes) -> tuple[bytes, str | None]:
        """The sealed reply to `message`, and how its first stage started."""
        if route(message).channel is not None:
            raise HttpError(400, _ONE_NODE)
        answer, start = self._deliver(message)
        try:
            for _ in range(_MAX_HOPS):
                if not is_intermediate(answer):
                    return answer, start
                answer, _ = self._deliver(answer)
            raise WalletError(f"it was handed on more than {_MAX_HOPS} times")
        except WalletError as error:
            # Stages have run, so this must not read as "safe to retry".
            raise OutcomeUnknown(f"{route(message).name} stopped part way: {error}") from error

    def members(self) -> list[Member]:
        members = self._router.members()
        with self._changed:
            # A host's table outlasts its node, whose last replies may still be on their way.
            current = dict.fromkeys(table for each in members for table in each.certificates)
            former = [table for table in self._tables if table not in current]
            self._tables = dict.fromkeys([*current, *former][:MAX_NODES])
        return members

    def drain(self, seconds: float) -> None:
        """Refuse requests from now on, and give the others up to `seconds` to finish."""
        with self._changed:
            self._draining = True
            self._changed.wait_for(lambda: not self._unfinished, seconds)

    def _deliver(self, message: bytes) -> tuple[bytes, str | None]:
        head = route(message)
        key = f"{(head.policy or b'').hex()[:32]}/{head.name}/{head.position}"
        refusals: list[WalletError] = []
        for url, answer, start in self._attempts(key, message):
            if isinstance(answer, bytes):
                self._proven.add(key)
                self._router.prefer(key, url)
                return answer, start
            if not isinstance(answer, Unavailable | VerificationError):
                raise answer
            refusals.append(answer)
        kind = next(
            kind
            for kind in (Busy, Unavailable, VerificationError)
            if any(isinstance(refusal, kind) for refusal in refusals)
        )
        raise kind(f"no node took it: {'; '.join(dict.fromkeys(map(str, refusals)))}")

    def _attempts(self, key: str, message: bytes) -> Iterator[Attempt]:
        """Ray's choice, then each other node: Ray cannot know which of them have the function."""
        chosen = self._router.send(key if key in self._proven else "", message)
        yield chosen
        for member in self.members():
            if member.url != chosen.url:
                with RemoteNode(member.url) as node:
                    outcome = attempt(node, member.url, message)
                yield outcome

    @contextmanager
    def _admitted(self) -> Iterator[None]:
        with self._changed:
            if self._draining:
                raise Unavailable("the cluster is shutting down")
            self._unfinished += 1
        try:
            yield
        finally:
            with self._changed:
                self._unfinished -= 1
                self._changed.notify_all()

    def _invoke(self, exchange: Exchange) -> None:
        message = exchange.body()
        with self._admitted():
            answer, start = self.carry(message)
            exchange.answer(answer, {api.START_HEADER: start} if start else None)

    def _list(self, exchange: Exchange) -> None:
        exchange.answer_json({"nodes": [{"name": m.name, "url": m.url} for m in self.members()]})

    def _certificates(self, exchange: Exchange) -> None:
        self.members()
        exchange.answer(TABLES.encode(tables=list(self._tables)), {"Content-Type": api.TABLES})

    def _ready(self, exchange: Exchange) -> None:
        with self._admitted():
            if not self.members():
                raise Unavailable("the cluster has no node that is up")
            exchange.answer_json(True)


def attempt(node: RemoteNode, url: str, message: bytes) -> Attempt:
    """Send `message` to `node`, whose address for callers is `url`."""
    try:
        return Attempt(url, node.invoke(message), node.last_start)
    except WalletError as error:
        return Attempt(url, error)


@contextmanager
def serving(gateway: Gateway, host: str, port: int, public: bool) -> Iterator[str]:
    """Serve `gateway` from a thread, and give its URL."""
    try:
        server = Server((host, port), gateway.routes(), lambda *_: None, public)
    except OSError as error:
        raise WalletError(f"cannot listen on {host}:{port}: {error.strerror}") from error
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield f"http://{host}:{server.server_address[1]}"
        finally:
            server.shutdown()


def _describe(exchange: Exchange) -> None:
    exchange.answer_json(document(exchange.server.routes))


def _refuse(exchange: Exchange) -> None:
    exchange.body()
    raise HttpError(400, _ONE_NODE)
