"""The monitor as a program inside the guest sees it: Table 2 of the Wallet paper.

Everything that passes through here is public or sealed. The guest is not trusted, so none of
this enforces anything.
"""

import os
import struct
import threading
from typing import Self

from wallet._errors import Unavailable
from wallet._formats.messages import CLOSE
from wallet._formats.outlines import outline
from wallet._formats.routing import Route
from wallet.guest._calls import Calls
from wallet.guest._catalog import MAX_BUNDLE_BYTES
from wallet.guest._certificates import certificate_table
from wallet.guest._device import Device, Info, Op
from wallet.guest._entries import STARTS
from wallet.guest._image import Image
from wallet.guest._processes import Trustlet, Zygote
from wallet.guest._scheduler import Scheduler

__all__ = ["MAX_BUNDLE_BYTES", "STARTS", "Image", "Monitor", "Scheduler", "Trustlet", "Zygote"]


class Monitor:
    """A connection to the monitor, which threads may share. Closing it deletes its zygotes.

    It is also a node: `Provider.deploy` and `Client` take it in place of a URL. Its `scheduler`
    picks the trustlet for each `invoke`, and gives a server, such as the node agent, finer control.
    """

    def __init__(self) -> None:
        self._device = Device()
        self._calls: Calls = Calls(self._device, lambda app: self.scheduler.reclaim(app))
        # So that the catalog follows a provider's messages in the order that the monitor did.
        self._ordering = threading.Lock()
        self.scheduler: Scheduler = Scheduler(self._calls, self._ordering)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._device.close()

    def info(self) -> Info:
        """Counts of the monitor's pages and processes, whoever made them."""
        output = self._calls.make(Op.INFO).output
        return Info(*struct.unpack_from(f"<{len(Info._fields)}Q", output))

    def trim(self, keep: int = 0) -> int:
        """Take back the monitor's unused memory, but for `keep` bytes. Returns how many came."""
        self.scheduler.park()
        return self._calls.make(Op.RELEASE, argument=keep).value

    def attest_monitor(self, nonce: bytes) -> bytes:
        """The monitor's evidence for a 32-byte nonce."""
        return self._calls.make(Op.ATTEST_MONITOR, data=nonce).output

    def certificates(self) -> list[bytes]:
        """The certificates that the host offers for the monitor's reports."""
        table = certificate_table()
        return [table] if table else []

    def load_policy(self, message: bytes) -> bytes:
        """The monitor's acknowledgement of a provider's provision or roster."""
        with self._ordering:
            acknowledgement = self._calls.make(Op.LOAD_POLICY, data=message).output
            order = outline(message)
            self.scheduler.change(lambda catalog: catalog.note(order, message))
        return acknowledgement

    def holdings(self, app: bytes) -> bytes:
        """What is here of an app, so that its provider sends only the rest."""
        with self.scheduler.catalog() as catalog:
            return catalog.holdings(app)

    def unstage(self, app: bytes) -> None:
        """Drop the bundles of the app's releases that do not serve."""
        self.scheduler.change(lambda catalog: catalog.unstage(app))

    def add_app_file(self, app: bytes, data: bytes) -> None:
        """Keep an app file, to give out while its release is the current one."""
        with self.scheduler.catalog() as catalog:
            catalog.add_app_file(app, data)

    def app_file(self, app: bytes) -> bytes:
        """That of the app's current release."""
        with self.scheduler.catalog() as catalog:
            return catalog.app_file(app)

    def place(self, app: bytes, policy: bytes, name: str) -> Self | None:
        """This node, if it has every stage of that release's function or chain."""
        with self.scheduler.catalog() as catalog:
            catalog.refuse_if_staged(app, policy)
            lacking = self.scheduler.lacking(Route(app, name, policy=policy))
            if lacking and not catalog.serving(app):
                raise Unavailable("the app is not deployed here")
        return None if lacking else self

    def journal(self, query: bytes) -> bytes:
        """The monitor's proof of how many records an app has."""
        return self._calls.make(Op.JOURNAL, data=query).output

    def records(self, app: bytes, first: int) -> list[bytes]:
        """Some of the sealed records of the requests that were made through this object."""
        return self._calls.records.page(app, first)

    def open_channel(self, message: bytes) -> bytes:
        """The monitor's answer to a user's hello, probe, cancel or close."""
        if CLOSE.describes(message):
            self.scheduler.forget_channel(CLOSE.decode(message, "channel")["channel"])
        return self._calls.make(Op.OPEN_CHANNEL, data=message).output

    def create_zygote(self, image: str | os.PathLike[str]) -> Zygote:
        """Load a zygote image and run it to its ready point."""
        return Zygote(self._calls, Image(image))

    def add_zygote(self, image: str | os.PathLike[str], measurement: bytes) -> None:
        """Keep an image open, for `invoke` to load when a request needs it."""
        self.scheduler.add_zygote(Image(image), measurement)

    def add_function(self, bundle: bytes) -> None:
        """Keep a sealed bundle for `invoke`, for each release that lists it."""
        self.scheduler.change(lambda catalog: catalog.add_bundle(bundle))

    def invoke(self, request: bytes) -> bytes:
        """The sealed reply to a sealed request, or an intermediate if a stage is not here."""
        with self.scheduler.serve(request, roll_back=False) as (reply, _start):
            return reply
