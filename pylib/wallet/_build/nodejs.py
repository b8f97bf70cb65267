"""The Node.js zygote: Debian's node, npm packages, and the bootstrap of zygotes/node."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wallet._artifacts.archive import File, Tree
from wallet._build import npm, rootfs
from wallet._build.cache import cached, content_key
from wallet._build.debian import Package
from wallet._build.pins import Pins
from wallet._system.progress import step

SUFFIXES = (".js", ".mjs", ".cjs")

_PACKAGES = ("nodejs", "node-cbor")
_BOOTSTRAP = rootfs.SOURCES / "node"
_PACKAGE = "node_modules/wallet"  # a function's interface, unless a dependency has that name
# A trustlet has one vCPU, so V8's helper threads could only take turns with the function.
_ARGUMENTS = ("/usr/bin/node", "--v8-pool-size=1", "/usr/lib/wallet/bootstrap.js")


@dataclass(frozen=True)
class Recipe:
    """What a provider asks of a zygote. With `preload` None, it loads its dependencies."""

    dependencies: npm.Dependencies
    debian: Sequence[str] = ()
    preload: Sequence[str] | None = None

    # A registry never changes what a version holds.
    has_own_sources = False

    @property
    def key(self) -> str:
        asked = [self.dependencies.tables, self.dependencies.lock, sorted(set(self.debian))]
        return f"node18-{content_key(json.dumps(asked, sort_keys=True))}"

    def resolve_debian(self) -> tuple[Package, ...]:
        return rootfs.resolve([*_PACKAGES, *self.debian])

    def resolve(self) -> Pins:
        return Pins(self.resolve_debian(), npm=npm.resolve(self.dependencies))

    def image(self, pins: Pins, libos: Path) -> Path:
        guessed = [f"{name}?" for name in self.dependencies.names]
        preload = guessed if self.preload is None else self.preload

        def root(_scratch: Path) -> Tree:
            return with_bootstrap(rootfs.system(install(pins.debian)) | npm.tree(pins.npm), preload)

        builders = (Path(__file__), Path(npm.__file__), _BOOTSTRAP)
        return rootfs.cached_image(content_key(*builders, repr((pins, preload))), libos, root)

    def compile(self, pins: Pins, folder: Path) -> dict[str, str]:
        """Nothing: V8's compiled code fits only the processor that made it."""
        return {}


def with_bootstrap(root: Tree, preload: Sequence[str]) -> Tree:
    """The packages' files `root` and Wallet's own."""
    own: Tree = {f"usr/lib/wallet/{file.name}": File(file) for file in _BOOTSTRAP.glob("*.js")}
    if not any(path.startswith(f"{_PACKAGE}/") for path in root):
        own[f"{_PACKAGE}/index.js"] = File(_BOOTSTRAP / "wallet.js")
    return root | own | rootfs.startup(_ARGUMENTS, (), preload)


def install(packages: Sequence[Package]) -> Path:
    """The cached root file system of `packages`."""

    def build(root: Path) -> None:
        with step(f"unpacking Debian's Node.js ({len(packages)} packages)"):
            rootfs.unpack(packages, root)

    key = content_key(Path(rootfs.__file__), *(package.sha256 for package in packages))
    return cached("nodejs", key, build)
