"""A cluster's one address. It carries sealed messages, and holds no key."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from wallet._agent.inflow import HttpError
from wallet._agent.openapi import document
from wallet._agent.server import JSON, Endpoint, Exchange, Server
from wallet._client.app import App
from wallet._client.remote import TABLES, RemoteNode
from wallet._cluster.directory import Directory
from wallet._cluster.holds import Holds
from wallet._cluster.members import Member, Router
from wallet._cluster.placing import Placer
from wallet._errors import Unavailable, WalletError
from wallet._formats import api
from wallet._formats.api import MAX_NODES
from wallet._formats.messages import PLACE, PLACED
from wallet._formats.routing import route

_ONE_NODE = (
    "this is a cluster, and a channel ends in one of its nodes: use `--cluster URL` or "
    "`Client([url], app)`, or take a node's own address from `wallet cluster status`"
)


class Gateway:
    """Its routes. Whatever runs a function takes its turn in Ray."""

    def __init__(self, router: Router) -> None:
        self._router = router
        self._directory = Directory(router)
        self._placer = Placer(router, self._directory)
        self._holds = Holds()
        self._lock = threading.Lock()
        self._tables: dict[bytes, None] = {}

    def routes(self) -> list[Endpoint]:
        v1, node = api.PREFIX, api.PREFIX + "/nodes/{node}"
        get = partial(Endpoint, "GET", gives=(JSON,))
        post = partial(Endpoint, "POST", limit=api.MAX_MESSAGE)
        run = partial(post, limit=api.MAX_SEALED)
        # fmt: off
        return [
            post(f"{v1}/place", self._place, "Have Ray choose a node that has every stage"),
            post(f"{node}/attest", self._attest, "Get that node's evidence for a nonce"),
            post(f"{node}/channel", self._channel, "Open, probe, cancel on or close a channel"),
            run(f"{node}/invoke", self._call, "Run a sealed request on that node"),
            run(f"{v1}/invoke", self._invoke, "Run a one-shot request on any nodes"),
            Endpoint("GET", v1 + "/apps/{app}/file", self._app_file, "Get an app's newest file"),
            get(f"{v1}/nodes", self._list, "List the nodes and their own addresses"),
            get(f"{v1}/certificates", self._certificates, "Get each host's", gives=(api.TABLES,)),
            get(f"{v1}/openapi.json", _describe, "Get this description"),
            get("/healthz", lambda exchange: exchange.answer_json(True), "Ask whether it answers"),
            get("/readyz", self._ready, "Ask whether it takes requests, and has a node"),
            post(f"{v1}/attest", _refuse, "Always refused: name a node"),
            post(f"{v1}/channel", _refuse, "Always refused: name a node"),
        ]
        # fmt: on

    def members(self) -> list[Member]:
        members = self._router.members()
        with self._lock:
            # A host's table outlasts its node, whose last replies may still be on their way.
            current = dict.fromkeys(table for each in members for table in each.certificates)
            former = [table for table in self._tables if table not in current]
            self._tables = dict.fromkeys([*current, *former][:MAX_NODES])
        return members

    def drain(self, seconds: float) -> None:
        self._holds.drain(seconds)

    def _place(self, exchange: Exchange) -> None:
        keys = PLACE.decode(exchange.body(), "question")
        with self._holds.admitted():
            if slot := self._placer.place(**keys):
                self._holds.keep(slot)
            exchange.answer(PLACED.encode(whole=bool(slot), node=slot.name if slot else ""))

    def _attest(self, exchange: Exchange, name: str) -> None:
        self._pass_on(exchange, name, RemoteNode.attest_monitor)

    def _channel(self, exchange: Exchange, name: str) -> None:
        self._pass_on(exchange, name, RemoteNode.open_channel)

    def _pass_on(
        self, exchange: Exchange, name: str, ask: Callable[[RemoteNode, bytes], bytes]
    ) -> None:
        message = exchange.body()
        try:
            answer = ask(self._directory.node(name), message)
        except WalletError:
            self._holds.give_up(name)  # or a revoked caller who keeps trying would fill the node
            raise
        exchange.answer(answer)

    def _call(self, exchange: Exchange, name: str) -> None:
        route(message := exchange.body())
        with self._holds.admitted(name) as slot:
            if slot is None:
                self._directory.node(name)  # so that Ray hears of no made-up name
                slot = self._router.reserve([name])
            _answer(exchange, *self._placer.send(slot, message))

    def _invoke(self, exchange: Exchange) -> None:
        if route(message := exchange.body()).channel is not None:
            raise HttpError(400, _ONE_NODE)
        with self._holds.admitted():
            _answer(exchange, *self._placer.carry(message))

    def _app_file(self, exchange: Exchange, app: str) -> None:
        found = self._directory.survey(self._directory.names(), partial(App.fetch, id=app))
        if not (files := [each for each in found.values() if isinstance(each, App)]):
            causes = "; ".join(dict.fromkeys(map(str, found.values()))) or "none has answered"
            raise Unavailable(f"no node gave the app's file: {causes}")
        exchange.answer(bytes(max(files, key=lambda file: file._issued)))

    def _list(self, exchange: Exchange) -> None:
        exchange.answer_json({"nodes": [{"name": m.name, "url": m.url} for m in self.members()]})

    def _certificates(self, exchange: Exchange) -> None:
        self.members()
        exchange.answer(TABLES.encode(tables=list(self._tables)), {"Content-Type": api.TABLES})

    def _ready(self, exchange: Exchange) -> None:
        with self._holds.admitted():
            if not self.members():
                raise Unavailable("the cluster has no node that is up")
            exchange.answer_json(True)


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


def _answer(exchange: Exchange, sealed: bytes, start: str | None) -> None:
    exchange.answer(sealed, {api.START_HEADER: start} if start else None)


def _describe(exchange: Exchange) -> None:
    exchange.answer_json(document(exchange.server.routes))


def _refuse(exchange: Exchange) -> None:
    exchange.body()
    raise HttpError(400, _ONE_NODE)
