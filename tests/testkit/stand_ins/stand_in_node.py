"""Nodes with no VM, for the tests of clusters. As a program, this is `wallet` with such nodes."""

import os
import time
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

from wallet._agent.server import Endpoint, Server
from wallet._client.remote import TABLES, RemoteNode
from wallet._errors import Unavailable
from wallet._formats import api
from wallet._formats.messages import PLACE, PLACED, RECORDS
from wallet._formats.records import unframe
from wallet._formats.routing import route
from wallet._node import state
from wallet._system.home import home

from testkit.stand_ins.agent import serving


def served(node):
    """Serves `node`, which has a Node's methods, on loopback, and gives its URL."""

    def post(path, method):
        def serve(exchange):
            exchange.answer(getattr(node, method)(exchange.body()) or b"")

        return Endpoint("POST", api.PREFIX + path, serve, "", api.MAX_SEALED)

    def certificates(exchange):
        exchange.answer(TABLES.encode(tables=node.certificates()), {"Content-Type": api.TABLES})

    def of_app(verb, path, method):
        def serve(exchange, app):
            body = [exchange.body()] if verb == "PUT" else []
            exchange.answer(getattr(node, method)(bytes.fromhex(app), *body) or b"")

        return Endpoint(verb, "/v1/apps/{app}" + path, serve, "", api.MAX_APP_FILE)

    def place(exchange):
        found = node.place(**PLACE.decode(exchange.body(), "question"))
        exchange.answer(PLACED.encode(whole=found is not None, node=""))

    def records(exchange, app, first):
        exchange.answer(RECORDS.encode(records=node.records(bytes.fromhex(app), int(first))))

    def ready(exchange, _):
        if unready := getattr(node, "unready", None):
            raise Unavailable(unready)
        exchange.answer_json({})

    routes = [
        post("/invoke", "invoke"),
        post("/attest", "attest_monitor"),
        post("/channel", "open_channel"),
        post("/policy", "load_policy"),
        post("/functions", "add_function"),
        post("/journal", "journal"),
        of_app("GET", "", "holdings"),
        of_app("POST", "/unstage", "unstage"),
        of_app("PUT", "/file", "add_app_file"),
        of_app("GET", "/file", "app_file"),
        Endpoint("POST", "/v1/place", place, "", api.MAX_MESSAGE),
        Endpoint("GET", "/v1/apps/{app}/records/{number}", records, ""),
        Endpoint("GET", "/v1/certificates", certificates, ""),
        Endpoint("GET", "/v1/zygotes/{measurement}", lambda e, _: e.answer_json(True), ""),
        Endpoint("GET", "/v1/apps/{app}/ready", ready, ""),
        Endpoint("GET", "/v1/status", lambda exchange: exchange.answer_json(node.status()), ""),
    ]
    return serving(Server(("127.0.0.1", 0), routes, lambda *_: None))


class Obedient:
    """Logs each run in WALLET_HOME/runs, and answers with its name and process id.

    The function `only-N` is on the node of that name alone. `crash` ends the replica, `wait` lasts
    until WALLET_HOME/go exists, and `sicken` makes the node fail its health checks. The node
    drains while WALLET_HOME/draining-N exists.
    """

    def __init__(self, name):
        self._name, self._sick = name, False

    def certificates(self):
        return [self._name.encode()]

    def status(self):
        if self._sick:
            raise Unavailable("sick")
        return {}

    def place(self, app, policy, name):
        if (home() / f"draining-{self._name}").exists():
            raise Unavailable(api.DRAINING)
        return None if name.startswith("only-") and name != f"only-{self._name}" else self

    def open_channel(self, _):
        return self._name.encode()

    def invoke(self, request):
        if not self.place(None, None, function := route(request).name):
            raise Unavailable("not deployed here")
        with (home() / "runs").open("a") as runs:
            print(bytes(unframe(request, "request")[1]).decode(), file=runs)
        if function == "crash":
            os._exit(1)
        while function == "wait" and not (home() / "go").exists():
            time.sleep(0.5)
        self._sick |= function == "sicken"
        return f"{self._name} {os.getpid()}".encode()


@contextmanager
def booted(settings, name):
    with state.claim(name) as alive:
        held = open(os.dup(alive.fileno()))  # noqa: SIM115
    with held, served(Obedient(name)) as url:
        yield SimpleNamespace(
            name=name,
            url=url,
            public_url=None,
            folder=state.folder(name),
            remote=lambda: RemoteNode(url),
            drain=lambda _: (state.folder(name) / "drained").touch(),
        )


if __name__ == "__main__":
    from wallet._cli import cluster, main
    from wallet._cluster import holds

    from testkit.stand_ins import stand_in_node  # under the name by which a replica finds it

    cluster.ClusterPlan = partial(cluster.ClusterPlan, boot=stand_in_node.booted)
    holds.HOLD_SECONDS = 10  # so that a slow machine places calls as a quick one does
    main()
