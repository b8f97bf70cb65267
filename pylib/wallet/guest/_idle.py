"""The trustlets of one function that are waiting for a request."""

import time
from contextlib import suppress

from wallet._errors import WalletError
from wallet.guest._calls import Deleted
from wallet.guest._processes import Snapshot, Trustlet

# The snapshots of a chain's later stages; none for a call of the function alone.
Links = tuple[Snapshot, ...]

MAX_KEPT = 256
KEPT_SECONDS = 600


class Idle:
    """Its owner's lock guards it. Deleting the function's snapshot deletes all that is here."""

    def __init__(self) -> None:
        self._clean: dict[Links, list[Trustlet]] = {}
        # By channel, oldest first: those that keep state, and since when.
        self._kept: dict[bytes, tuple[Trustlet, float]] = {}

    def __len__(self) -> int:
        return sum(map(len, self._clean.values())) + len(self._kept)

    def take(self, links: Links, channel: bytes | None) -> Trustlet | None:
        if channel in self._kept:
            return self._kept.pop(channel)[0]
        clean = self._clean.get(links)
        return clean.pop() if clean else None

    def put(self, links: Links, trustlet: Trustlet) -> None:
        self._clean.setdefault(links, []).append(trustlet)

    def keep(self, channel: bytes, trustlet: Trustlet) -> None:
        """Set a trustlet aside for its channel. Of calls that overlap, the last to end wins."""
        self.forget(channel)
        self._kept[channel] = (trustlet, time.monotonic())
        if len(self._kept) > MAX_KEPT:
            self.forget(next(iter(self._kept)))

    def forget(self, channel: bytes) -> None:
        if channel in self._kept:
            # A reply may be waiting, and must stand. The trustlet then goes with its snapshot.
            with suppress(WalletError):
                self._kept.pop(channel)[0].delete()

    def drop_one(self) -> bool:
        """Delete a trustlet, a clean one for choice, if there is any."""
        for clean in self._clean.values():
            if clean:
                clean.pop(0).delete()
                return True
        for channel in self._kept:
            self.forget(channel)
            return True
        return False

    def park(self) -> None:
        for clean in self._clean.values():
            for trustlet in clean:
                with suppress(Deleted):  # with its policy, or with one of its links
                    trustlet.park()

    def trim(self, most: int) -> None:
        """Keep up to `most` clean trustlets for each use, and state that is recent."""
        for links, clean in list(self._clean.items()):
            if any(link.deleted for link in links):  # which has deleted these too
                del self._clean[links]
                continue
            while clean and len(clean) > most:
                clean.pop(0).delete()
        for channel, (_, since) in list(self._kept.items()):
            if time.monotonic() - since > KEPT_SECONDS:
                self.forget(channel)
