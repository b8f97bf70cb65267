"""The Node.js zygote: node, npm packages, and the bootstrap of zygotes/node."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wallet._artifacts.archive import File, Link, Tree, scan
from wallet._build import conda, debian, npm, npm_scripts, rootfs, runtimes
from wallet._build.cache import cached, content_key
from wallet._build.debian import Package
from wallet._build.pins import Pins
from wallet._build.runtimes import Runtime
from wallet._system.progress import step

SUFFIXES = (".js", ".mjs", ".cjs")

_CBOR = "node-cbor"  # for the bootstrap
_BOOTSTRAP = rootfs.SOURCES / "node"
_PACKAGE = "node_modules/wallet"  # a function's interface, unless a dependency has that name
_PROGRAM, _DEBIANS_PROGRAM = f"{conda.PREFIX}/bin/node", "usr/bin/node"
_ARGUMENTS = (
    "--v8-pool-size=1",  # with one vCPU, V8's helper threads could only take turns with a function
    "--use-openssl-ca",  # Debian's roots, or those of SSL_CERT_FILE, in place of Node's own
    "/usr/lib/wallet/bootstrap.js",
)
# Debian's own Node.js has its path and the folder of Debian's modules built in.
_LINKS: Tree = {
    _DEBIANS_PROGRAM: Link(f"/{_PROGRAM}"),
    "usr/share/node_modules": Link("nodejs"),
}


@dataclass(frozen=True)
class Recipe:
    """What a provider asks of a zygote. With `preload` None, it loads its dependencies.

    A function that `brings_modules` packs a node_modules in which install scripts have run.
    """

    dependencies: npm.Dependencies
    debian: Sequence[str] = ()
    preload: Sequence[str] | None = None
    runtime: Runtime = runtimes.DEFAULT_NODEJS
    brings_modules: bool = False

    # A registry never changes what a version holds.
    has_own_sources = False

    @property
    def key(self) -> str:
        asked = [self.dependencies.tables, self.dependencies.lock, sorted(set(self.debian))]
        return f"{self.runtime.key}-{content_key(json.dumps(asked, sort_keys=True))}"

    def resolve_debian(self) -> tuple[Package, ...]:
        if self.runtime == runtimes.NODEJS_18:
            return rootfs.resolve(["nodejs", _CBOR, *self.debian])
        # Only its command-line tools need other packages, among them Debian's Node.js.
        cbor = debian.resolve(rootfs.SUITE, [_CBOR], dependencies=False)
        return tuple(sorted({*rootfs.resolve(self.debian), *cbor}))

    def resolve(self) -> Pins:
        node = self.runtime.resolve()
        packages = npm.resolve(self.dependencies, node)
        return Pins(self.resolve_debian(), npm=packages, conda=node)

    def image(self, pins: Pins, libos: rootfs.LibOs) -> Path:
        # The function's own copies come first, so the zygote's would be loaded for nothing.
        guessed = [] if self.brings_modules else [f"{name}?" for name in self.dependencies.names]
        preload = guessed if self.preload is None else self.preload
        if not self.brings_modules:
            npm_scripts.note_skipped(self.dependencies, pins.npm)

        def root(_scratch: Path) -> Tree:
            packages = npm.tree(pins.npm) | npm_scripts.for_zygote(pins.npm)
            return with_bootstrap(_system(pins) | packages, preload)

        builders = map(Path, (__file__, npm.__file__, npm_scripts.__file__))
        key = content_key(*builders, *conda.UNPACKERS, _BOOTSTRAP, repr((pins, preload)))
        return rootfs.cached_image(key, libos, root)

    def compile(self, pins: Pins, folder: Path) -> dict[str, str]:
        """Nothing: V8's compiled code fits only the processor that made it."""
        return {}


def with_bootstrap(root: Tree, preload: Sequence[str]) -> Tree:
    """The packages' files `root` and Wallet's own."""
    own: Tree = {f"usr/lib/wallet/{file.name}": File(file) for file in _BOOTSTRAP.glob("*.js")}
    if not any(path.startswith(f"{_PACKAGE}/") for path in root):
        own[f"{_PACKAGE}/index.js"] = File(_BOOTSTRAP / "wallet.js")
    program = _PROGRAM if _PROGRAM in root else _DEBIANS_PROGRAM
    return root | own | rootfs.startup((f"/{program}", *_ARGUMENTS), (), preload)


def _system(pins: Pins) -> Tree:
    """Debian's files and Node.js, which has no use for its package managers in a trustlet."""

    def build(root: Path) -> None:
        with step(f"unpacking the base of Node.js ({len(pins.debian)} packages)"):
            rootfs.unpack(pins.debian, root)

    key = content_key(Path(rootfs.__file__), *(package.sha256 for package in pins.debian))
    root = rootfs.system(cached("nodejs", key, build))
    if not pins.conda:
        return root
    managers = (f"{conda.PREFIX}/lib/node_modules", f"{conda.PREFIX}/bin/")
    node = {
        path: member
        for path, member in scan(npm.install_node(pins.conda)).items()
        if not path.startswith(managers) or path == _PROGRAM
    }
    return conda.for_zygote(root | node) | _LINKS
