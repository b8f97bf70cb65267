"""Monitor calls as a guest's kernel can make them, on a trustlet of the test's own."""

import secrets
import shutil
from contextlib import contextmanager
from dataclasses import dataclass

from wallet import Client, Provider
from wallet._node.state import RunningNode

from testkit import TESTS
from testkit.guest.caller import Caller
from testkit.machines.in_guest import probe


@dataclass
class Victim:
    """An app with tenant/function.py, whose source also holds `code_marker`."""

    node: RunningNode
    client: Client
    code_marker: bytes
    snapshot: int
    trustlet: int

    def seal(self, *event):
        return self.client.seal("tenant", list(event))

    def run(self, function, *arguments):
        """What `function(caller, *arguments)` gives in the guest. The Caller has the handles."""
        caller = Caller, (self.snapshot, self.trustlet)
        return probe(self.node, function, *arguments, kernel=caller)


@contextmanager
def victim_on(node, work):
    folder = shutil.copytree(TESTS / "vm/tenant", work / "app")
    marker = secrets.token_hex(16)
    with (folder / "function.py").open("a") as source:
        source.write(f"MARKER = {marker!r}\n")
    provider = Provider(folder, test_root=node.test_root, keys=work / "keys")
    with node.remote() as remote:
        app = provider.deploy(remote)
        with Client(remote, app, node.test_root) as client:
            # Only the agent can load chunks, so it serves each kind of request first.
            for event in (["hold", "", 0.01], ["count", 1]):
                client.invoke("tenant", event)
            handles = probe(node, Caller.find_snapshot, bytes.fromhex(app.id), kernel=(Caller, ()))
            yield Victim(node, client, marker.encode(), *handles)
        if (node.folder / "emulator.log").read_text().count("stopped:") == 0:
            provider.withdraw(remote)
