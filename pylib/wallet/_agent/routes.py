"""What each of the agent's routes does."""

import json
import shutil
import tempfile
from pathlib import Path

from wallet._agent import api
from wallet._agent.server import Exchange, Route
from wallet._errors import Unavailable
from wallet.guest import Monitor
from wallet.guest._image import Image

_MEASUREMENT = "([0-9a-f]{96})"


class Routes:
    """Serves `monitor`. Uploaded images go in `store`; others are on the disk `shelf`."""

    def __init__(self, monitor: Monitor, store: Path, shelf: Path) -> None:
        self._monitor = monitor
        self._scheduler = monitor._scheduler
        self._store = store
        self._shelf = shelf

    def table(self) -> list[Route]:
        return [
            Route("POST", "/invoke", self._invoke, api.MAX_SEALED),
            Route("POST", "/channel", self._open_channel, api.MAX_MESSAGE),
            Route("POST", "/attest", self._attest, api.MAX_MESSAGE),
            Route("GET", "/certificates", self._certificates),
            Route("POST", "/policy", self._load_policy, api.MAX_MESSAGE),
            Route("GET", f"/zygotes/{_MEASUREMENT}", self._has_zygote),
            Route("PUT", f"/zygotes/{_MEASUREMENT}", self._add_zygote, api.MAX_UPLOAD),
            Route("POST", "/functions", self._add_function, api.MAX_SEALED),
            Route("GET", "/status", self._status, operator=True),
            Route("PUT", f"/zygotes/{_MEASUREMENT}/shelf", self._shelve, 256, operator=True),
            Route("POST", "/evict/(functions|zygotes)", self._evict, operator=True),
            Route("POST", "/exec", self._execute, api.MAX_UPLOAD, operator=True),
        ]

    def _invoke(self, exchange: Exchange) -> None:
        with self._scheduler.serve(exchange.body()) as (reply, start):
            exchange.answer(reply, {api.START_HEADER: start})

    def _open_channel(self, exchange: Exchange) -> None:
        exchange.answer(self._monitor.open_channel(exchange.body()))

    def _attest(self, exchange: Exchange) -> None:
        exchange.answer(self._monitor.attest_monitor(exchange.body()))

    def _certificates(self, exchange: Exchange) -> None:
        exchange.answer(b"".join(self._monitor.certificates()))

    def _load_policy(self, exchange: Exchange) -> None:
        exchange.answer(self._monitor.load_policy(exchange.body()))

    def _has_zygote(self, exchange: Exchange, measurement: str) -> None:
        _answer_json(exchange, self._scheduler.has_zygote(bytes.fromhex(measurement)))

    def _add_zygote(self, exchange: Exchange, measurement: str) -> None:
        if exchange.unread > shutil.disk_usage(self._store).free:
            self._scheduler.drop_unused_zygotes()
        if exchange.unread > (free := shutil.disk_usage(self._store).free):
            raise Unavailable(
                f"the zygote image takes {exchange.unread >> 20} MiB and the node has room for "
                f"{free >> 20}: see `wallet up --memory`"
            )
        # The monitor keeps the file open, so its memory is freed when the image is dropped.
        with tempfile.NamedTemporaryFile(dir=self._store) as file:
            file.writelines(exchange.pieces())
            file.flush()
            self._monitor.add_zygote(file.name, bytes.fromhex(measurement))
        exchange.answer()

    def _shelve(self, exchange: Exchange, measurement: str) -> None:
        place = json.loads(exchange.body())
        image = Image(self._shelf, range(place["offset"], place["offset"] + place["length"]))
        self._scheduler.add_zygote(image, bytes.fromhex(measurement))
        exchange.answer()

    def _add_function(self, exchange: Exchange) -> None:
        self._monitor.add_function(exchange.body())
        exchange.answer()

    def _status(self, exchange: Exchange) -> None:
        _answer_json(exchange, self._monitor.info()._asdict())

    def _evict(self, exchange: Exchange, what: str) -> None:
        self._scheduler.evict(zygotes=what == "zygotes")
        exchange.answer()

    def _execute(self, exchange: Exchange) -> None:
        from wallet._agent.execute import execute  # most nodes never need it, and boot waits

        execute(exchange)


def _answer_json(exchange: Exchange, value: object) -> None:
    exchange.answer(json.dumps(value).encode(), {"Content-Type": "application/json"})
