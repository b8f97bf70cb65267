"""The agent's routes, and what each does."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

from wallet._agent import metrics, orchestrators
from wallet._agent.admission import Admission
from wallet._agent.deployments import Deployments, check_quota
from wallet._agent.images import Images
from wallet._agent.metrics import family, labelled
from wallet._agent.replies import Replies, Room
from wallet._agent.server import BYTES, JSON, Endpoint, Exchange, Server
from wallet._errors import Unavailable
from wallet._formats import api
from wallet._formats.messages import HOLDINGS, PLACE, PLACED, QUERY, RECORDS
from wallet._formats.routing import route
from wallet.guest import STARTS, Monitor

_PAGE_SIZE = 4096
_NO_HOLDINGS = HOLDINGS.encode(roster=b"", app=b"", releases=[], bundles=[])


class Routes:
    """Serves `monitor`, on any number of ports."""

    def __init__(self, monitor: Monitor, images: Images, deployments: Deployments) -> None:
        self._monitor = monitor
        self._scheduler = monitor.scheduler
        self._images = images
        self._deployments = deployments
        self._admission = Admission()
        self._replies = Replies()
        self._durations = metrics.Durations(STARTS)
        self._openwhisk = orchestrators.OpenWhisk(self._run, deployments)
        self._servers: list[Server] = []

    def listen(self, address: tuple[str, int], public: bool = False) -> Server:
        server = Server(address, self._table(), self._deployments.authorise, public)
        self._servers.append(server)
        return server

    def _table(self) -> list[Endpoint]:
        v1, zygote = api.PREFIX, api.PREFIX + "/zygotes/{measurement}"
        app = v1 + "/apps/{app}"
        events = (BYTES, orchestrators.STRUCTURED)
        get = partial(Endpoint, "GET", gives=(JSON,))
        post = partial(Endpoint, "POST", limit=api.MAX_MESSAGE)
        deploy = partial(Endpoint, access="deployer")
        operate = partial(Endpoint, access="operator", takes=(JSON,), gives=(JSON,))
        wrapped = partial(post, limit=api.MAX_WRAPPED, chunked=True)
        action = partial(wrapped, takes=(JSON,), gives=(JSON,), json_errors=True)
        # fmt: off
        return [
            post(f"{v1}/invoke", self._invoke, "Run a sealed request", limit=api.MAX_SEALED),
            post(f"{v1}/channel", self._open_channel, "Open, probe, cancel on or close a channel"),
            post(f"{v1}/place", self._place, "Ask whether a request's stages are all here"),
            post(f"{v1}/attest", self._attest, "Get the monitor's evidence for a nonce"),
            get(f"{v1}/certificates", self._certificates, "Get the host's certificates",
                gives=(BYTES,)),
            get(f"{app}/file", self._app_file, "Get an app's current file", gives=(BYTES,)),
            get(f"{app}/ready", self._app_ready, "Ask whether an app can be served"),
            get(app + "/ready/{function}", self._app_ready, "Ask that of one function"),
            get(f"{v1}/openapi.json", self._openapi, "Get this description"),
            get("/healthz", self._healthy, "Ask whether the agent and the monitor answer"),
            get("/readyz", self._ready, "Ask whether the node takes requests"),
            get("/metrics", self._metrics, "Get Prometheus metrics", gives=("text/plain",)),
            wrapped("/", partial(orchestrators.knative, self._run),
                    "Run a sealed request, bare or in a CloudEvent", takes=events, gives=events),
            action("/init", self._openwhisk.initialise, "Initialise the OpenWhisk action"),
            action("/run", self._openwhisk.run, "Run a sealed request for OpenWhisk"),

            deploy("POST", f"{v1}/policy", self._load_policy, "Load a provision or a roster",
                   api.MAX_MESSAGE),
            deploy("GET", zygote, self._has_zygote, "Ask whether an image need not be sent",
                   gives=(JSON,)),
            deploy("PUT", zygote, self._add_zygote, "Upload a zygote image", api.MAX_UPLOAD),
            deploy("POST", f"{v1}/functions", self._add_function, "Add a sealed bundle",
                   api.MAX_BUNDLE),
            deploy("GET", app, self._holdings, "Get what the node has of an app"),
            deploy("PUT", f"{app}/file", self._add_app_file, "Add an app file", api.MAX_APP_FILE),
            deploy("POST", f"{app}/unstage", self._unstage, "Drop what does not serve"),
            deploy("POST", f"{v1}/journal", self._journal, "Count an app's records", 512),
            deploy("GET", app + "/records/{number}", self._records, "Get sealed records"),

            operate("GET", f"{v1}/status", self._status, "Get the monitor's counts"),
            operate("GET", f"{v1}/contents", self._contents, "List zygotes, functions and tenants"),
            operate("PUT", f"{v1}/tenants", self._set_tenants, "Set the tenants", 1 << 20),
            operate("POST", f"{v1}/drain", self._drain, "Admit no more requests"),
            operate("POST", v1 + "/evict/{what}", self._evict, "Unload what is idle"),
            operate("PUT", f"{zygote}/shelf", self._shelve, "Name an image on the shelf", 256),
            operate("POST", f"{v1}/exec", self._execute, "Run a command in the guest",
                    api.MAX_UPLOAD, takes=(BYTES,), gives=(BYTES,)),
        ]
        # fmt: on

    def _invoke(self, exchange: Exchange) -> None:
        self._run(exchange, exchange.body(), exchange.answer)

    def _run(
        self, exchange: Exchange, request: bytes, send: Callable[[bytes, dict[str, str]], None]
    ) -> None:
        began = time.monotonic()
        head = route(request)
        tenant = self._deployments.owner(head.app)
        room = Room(self._replies, tenant.name if tenant else head.app)
        self._admission.enter(head.app, tenant)
        try:
            with self._scheduler.serve(request, head, reserve=room.reserve) as (answer, start):
                seconds = time.monotonic() - began
                if self._admission.draining:
                    exchange.close_connection = True
                send(answer, {api.START_HEADER: start})
                self._durations.add(start, seconds)
            if self._admission.draining:  # perhaps only since the answer began
                exchange.close_connection = True
                exchange.linger()  # the VM ends as soon as no request is left
        finally:
            room.release()
            self._admission.leave(head.app, tenant)

    def _open_channel(self, exchange: Exchange) -> None:
        exchange.answer(self._monitor.open_channel(exchange.body()))

    def _place(self, exchange: Exchange) -> None:
        keys = PLACE.decode(exchange.body(), "question")
        self._admission.refuse_if_draining()
        if whole := self._monitor.place(**keys) is not None:
            self._admission.refuse_if_full(keys["app"], self._deployments.owner(keys["app"]))
        exchange.answer(PLACED.encode(whole=whole, node=""))

    def _app_file(self, exchange: Exchange, app: str) -> None:
        exchange.answer(self._monitor.app_file(bytes.fromhex(app)))

    def _attest(self, exchange: Exchange) -> None:
        exchange.answer(self._monitor.attest_monitor(exchange.body()))

    def _certificates(self, exchange: Exchange) -> None:
        exchange.answer(b"".join(self._monitor.certificates()))

    def _app_ready(self, exchange: Exchange, app: str, *names: str) -> None:
        self._admission.refuse_if_draining()
        exchange.answer_json({"version": self._deployments.ready(bytes.fromhex(app), names)})

    def _openapi(self, exchange: Exchange) -> None:
        from wallet._agent.openapi import document  # most nodes never need it, and boot waits

        exchange.answer_json(document(exchange.server.routes))

    def _healthy(self, exchange: Exchange) -> None:
        self._monitor.info()
        exchange.answer_json(True)

    def _ready(self, exchange: Exchange) -> None:
        self._admission.refuse_if_draining()
        self._healthy(exchange)

    def _metrics(self, exchange: Exchange) -> None:
        exchange.answer("".join(self._families()).encode(), {"Content-Type": metrics.CONTENT_TYPE})

    def _families(self) -> Iterator[str]:
        info, admission, totals = self._monitor.info(), self._admission, self._scheduler.describe()
        errors: Counter[str] = Counter()
        for server in self._servers:
            with server.counting:
                errors.update({str(status): count for status, count in server.errors.items()})
        requests = self._load()
        loaded = {"zygote": info.zygotes, "function": info.functions, "trustlet": info.trustlets}
        pages = {"used": info.pool_pages - info.free_pages, "free": info.free_pages}
        pool = {state: count * _PAGE_SIZE for state, count in pages.items()}
        starts, durations = labelled("start", totals["starts"]), self._durations.samples()
        yield from family("starts_total", "counter", "Requests, by how they started.", starts)
        yield from family("request_seconds", "histogram", "Time to a sealed answer.", durations)
        yield from family("errors_total", "counter", "HTTP errors.", labelled("code", errors))
        yield from family("requests", "gauge", "Requests now.", labelled("state", requests))
        yield from family("functions", "gauge", "Deployed functions.", len(totals["functions"]))
        yield from family("processes", "gauge", "What is loaded.", labelled("kind", loaded))
        yield from family("pool_bytes", "gauge", "The monitor's pool.", labelled("state", pool))
        yield from family("evictions_total", "counter", "Unloads for memory.", totals["evictions"])
        yield from family("pulls_total", "counter", "Images from the registry.", self._images.pulls)
        yield from family("draining", "gauge", "1 while shutting down.", int(admission.draining))

    def _load(self) -> dict[str, int]:
        waiting = self._scheduler.waiting
        return {"running": max(0, self._admission.unfinished - waiting), "waiting": waiting}

    def _load_policy(self, exchange: Exchange) -> None:
        exchange.answer(self._deployments.load_policy(exchange.body(), exchange.tenant))

    def _has_zygote(self, exchange: Exchange, measurement: str) -> None:
        exchange.answer_json(self._images.available(bytes.fromhex(measurement)))

    def _add_zygote(self, exchange: Exchange, digits: str) -> None:
        measurement, size = bytes.fromhex(digits), exchange.unread
        with self._deployments.uploading(measurement, size, exchange.tenant):
            self._images.upload(measurement, size, exchange.pieces(), check=bool(exchange.tenant))
        exchange.answer()

    def _add_function(self, exchange: Exchange) -> None:
        if exchange.tenant:
            check_quota(exchange.tenant, "size", exchange.unread)
        self._deployments.add_function(exchange.body(), exchange.tenant)
        exchange.answer()

    def _is_own(self, exchange: Exchange, app: str) -> bool:
        return self._deployments.is_own(bytes.fromhex(app), exchange.tenant)

    def _own(self, exchange: Exchange, app: str) -> bytes:
        if not self._is_own(exchange, app):
            raise Unavailable("the app is not deployed here")
        return bytes.fromhex(app)

    def _holdings(self, exchange: Exchange, app: str) -> None:
        is_own = self._is_own(exchange, app)  # a first deploy asks too
        exchange.answer(self._monitor.holdings(bytes.fromhex(app)) if is_own else _NO_HOLDINGS)

    def _add_app_file(self, exchange: Exchange, app: str) -> None:
        self._monitor.add_app_file(self._own(exchange, app), exchange.body())
        exchange.answer()

    def _unstage(self, exchange: Exchange, app: str) -> None:
        self._monitor.unstage(self._own(exchange, app))
        exchange.answer()

    def _journal(self, exchange: Exchange) -> None:
        query = exchange.body()
        self._own(exchange, QUERY.decode(query, "query")["app"].hex())
        exchange.answer(self._monitor.journal(query))

    def _records(self, exchange: Exchange, app: str, first: str) -> None:
        page = self._monitor.records(self._own(exchange, app), int(first))
        exchange.answer(RECORDS.encode(records=page))

    def _status(self, exchange: Exchange) -> None:
        exchange.answer_json(self._monitor.info()._asdict())

    def _contents(self, exchange: Exchange) -> None:
        load = {**self._load(), "draining": self._admission.draining}
        tenants = self._deployments.describe_tenants()
        exchange.answer_json({**self._scheduler.describe(), **load, "tenants": tenants})

    def _set_tenants(self, exchange: Exchange) -> None:
        entries = exchange.json_object()["tenants"]
        self._deployments.set_tenants([api.Tenant(**entry) for entry in entries])
        exchange.answer_json(True)

    def _drain(self, exchange: Exchange) -> None:
        exchange.answer_json({"unfinished": self._admission.drain()})

    def _evict(self, exchange: Exchange, what: str) -> None:
        self._scheduler.evict(zygotes=what == "zygotes")
        exchange.answer_json(True)

    def _shelve(self, exchange: Exchange, measurement: str) -> None:
        image = self._images.shelved(exchange.json_object())
        self._scheduler.add_zygote(image, bytes.fromhex(measurement))
        exchange.answer_json(True)

    def _execute(self, exchange: Exchange) -> None:
        from wallet._agent.execute import execute  # most nodes never need it, and boot waits

        execute(exchange)
