"""The nodes that a command is aimed at: one, or all of a cluster's.

A URL works on any operating system, so what needs Linux is imported only where it is used.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from wallet._client.gateway import Listed, listed_nodes
from wallet._client.remote import RemoteNode, exported_token
from wallet._errors import Unavailable

if TYPE_CHECKING:
    from wallet._cluster.state import RunningCluster
    from wallet._node import RunningNode


@dataclass(frozen=True)
class Target:
    """A node as the user named it: by its URL, or by its name on this machine."""

    node: str
    test_root: Path | None
    # The functions to place on it, if not all.
    only: Collection[str] | None = None
    # Another's gateway gave the address, which earns it none of our local rights or trust.
    foreign: bool = False
    # As the user named the cluster that it is a node of, if any.
    cluster: str | None = None

    def targets(self) -> list["Target"]:
        return [self]

    def local(self) -> "RunningNode | None":
        """The node, if this machine booted it."""
        if self.foreign:
            return None
        if _is_url(self.node):
            url = self.node.rstrip("/")
            return next((n for n in _local_nodes() if url in (n.url, n.public_url)), None)
        _require_host(self.node)
        from wallet._node import require

        return require(self.node)

    @contextmanager
    def connect(self) -> Iterator[tuple[RemoteNode, Path | None]]:
        """The node as it is now, and the test root to trust, if any."""
        local = self.local()
        # Its public URL is for tenants, who have only their own rights. So is a URL with a token.
        public = local and self.node.rstrip("/") == local.public_url
        as_tenant = public or (_is_url(self.node) and exported_token())
        with local.remote() if local and not as_tenant else RemoteNode(self.node) as remote:
            # Only a node that was booted here brings its own root.
            yield remote, self.test_root or (local.test_root if local else None)


@dataclass(frozen=True)
class Cluster:
    """A cluster as the user named it: by its URL, or by its name on this machine."""

    cluster: str
    test_root: Path | None
    only: Collection[str] | None = None

    def gateway(self) -> Target:
        url, root = self._resolve()
        return Target(url, self.test_root or root, foreign=True)

    def listed(self) -> list[Listed]:
        return listed_nodes(self._resolve()[0])

    def targets(self) -> list[Target]:
        """Its nodes as they are now."""
        url, root = self._resolve()
        if not (listed := listed_nodes(url)):
            raise Unavailable(f"the cluster at {url} has no node that is up")
        return [
            Target(each.url, self.test_root, self.only, not root, self.cluster) for each in listed
        ]

    def _resolve(self) -> tuple[str, Path | None]:
        """Its URL, and its nodes' test root if they all boot on this machine."""
        if _is_url(self.cluster):
            url = self.cluster.rstrip("/")
            local = next((each for each in _local_clusters() if each.url == url), None)
        else:
            _require_host(self.cluster)
            from wallet._cluster.state import require

            url = (local := require(self.cluster)).url
        return url, Path(local.test_root) if local and local.test_root else None


def _local_nodes() -> "list[RunningNode]":
    if not _can_host():
        return []
    from wallet._node import running

    return running()


def _local_clusters() -> "list[RunningCluster]":
    if not _can_host():
        return []
    from wallet._cluster.state import running

    return running()


def _can_host() -> bool:
    """Whether nodes can have been booted here, and the modules that know of them be imported."""
    return find_spec("fcntl") is not None


def _require_host(name: str) -> None:
    if not _can_host():
        raise Unavailable(f"nothing named {name} runs here, as that needs Linux: give a URL")


def _is_url(text: str) -> bool:
    return ":" in text or "/" in text
