"""Deploys a function past the node's agent, to a program in the guest that times it."""

import io
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cbor2

from wallet._errors import WalletError
from wallet._lab import visit
from wallet._lab.sebs import in_guest
from wallet._lab.sebs.timing import Run
from wallet._node import RunningNode, state
from wallet._node.shelf import LocalNode
from wallet._node.trial import Trial

_IN_GUEST = ("sebs/__init__.py", "sebs/in_guest.py", "sebs/timing.py")


class Handover(LocalNode):
    """A node that takes an app's policy as usual, and keeps its one function for `timed`."""

    def __init__(self, node: RunningNode) -> None:
        super().__init__(node.url, state.folder(node.name))
        self._test_root = node.test_root
        self._order: dict[str, Any] = {}

    def add_zygote(self, image: str | os.PathLike[str], measurement: bytes) -> None:
        with open(image, "rb") as file:
            place = self.shelve(file)
        self._order |= {"place": [place.start, place.stop], "zygote": measurement}

    def add_function(self, bundle: bytes) -> None:
        self._order["bundle"] = bundle

    def timed(
        self, deployed: Trial, name: str, events: Sequence[Any], start: str | None
    ) -> list[Run]:
        """As `timing.timed`, in the guest."""
        order = self._order | {"name": name, "events": events, "start": start}
        output, errors = io.BytesIO(), io.BytesIO()
        with tempfile.TemporaryDirectory() as folder:
            deployed.hand_over(Path(folder, in_guest.APP))
            Path(folder, in_guest.ORDER).write_bytes(cbor2.dumps(order))
            status = self.execute(
                visit.pack(Path(folder), in_guest.__name__, _IN_GUEST),
                copy=Path(folder),
                test_root=self._test_root,
                stdout=output.write,
                stderr=errors.write,
            )
        if status != 0:
            cause = errors.getvalue().decode(errors="replace").rstrip()
            raise WalletError(f"the program in the guest ended with status {status}: {cause}")
        answer = cbor2.loads(output.getvalue())
        if isinstance(answer, str):
            raise WalletError(answer)
        return [Run(*run) for run in answer]
