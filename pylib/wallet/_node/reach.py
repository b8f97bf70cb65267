"""Compares the destinations in a function's policy with those that a node lets it reach."""

from collections.abc import Sequence
from ipaddress import IPv4Address

from wallet._artifacts.built import BuiltFunction
from wallet._network import HOST_NAME, Network
from wallet._node import RunningNode
from wallet._system.progress import note


def needed(patterns: Sequence[str]) -> Network:
    """The network of a node booted for one function. An app's file opens nothing private."""
    return Network(public=any(not pattern.startswith(f"{HOST_NAME}:") for pattern in patterns))


def note_unreachable(node: RunningNode, function: BuiltFunction) -> None:
    """Tell the user of each destination that the node is sure to refuse."""
    for pattern in function.network:
        if remedy := _remedy(Network.parse(node.network), pattern):
            note(f"node {node.name} does not let {function.name} reach {pattern}: {remedy}")


def _remedy(network: Network, pattern: str) -> str | None:
    host, _, port = pattern.rpartition(":")
    if host == HOST_NAME:
        if any(port in ("*", str(allowed)) for allowed in network.host_ports):
            return None
        return f"boot one with `wallet up --host-port {'PORT' if port == '*' else port}`"
    try:
        address = IPv4Address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        return None if network.leaves_host else "boot one with `wallet up --network`"
    if network.permits(address):
        return None
    if Network(public=True).permits(address):
        return "boot one with `wallet up --network`"
    if Network.parse(f"{address}/32").permits(address):
        return f"boot one with `wallet up --subnet {address}/32`"
    return f"no node does. A server on this machine is {HOST_NAME}, with `wallet up --host-port`"
