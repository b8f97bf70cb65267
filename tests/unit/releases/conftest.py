"""A provider's app on two nodes with the monitor's real protocol code, and no builder or VM."""

import tomllib
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from testkit.stand_ins.host_monitor import MONITOR, ZYGOTE, HostMonitor, chip
from wallet import Client, Provider, Unavailable
from wallet._artifacts.built import BuiltApp, BuiltFunction, Declared, Secrets, Zygote
from wallet._attestation import Tcb
from wallet._cli import main
from wallet._fleet.targets import Target
from wallet._formats.policy import Access
from wallet._provider import builder


@pytest.fixture(autouse=True)
def _own_home(monkeypatch, tmp_path):
    monkeypatch.setenv("WALLET_HOME", str(tmp_path / "home"))


@pytest.fixture
def nodes(monkeypatch):
    """By the names that the command line knows them by."""

    @contextmanager
    def connect(target):
        if target.node not in found:
            raise Unavailable(f"no node {target.node} is up")
        yield found[target.node], chip().root

    with ExitStack() as stack:
        found = {name: stack.enter_context(HostMonitor()) for name in ("default", "b")}
        for name, node in found.items():
            node.url = name
        monkeypatch.setattr(Target, "connect", connect)
        monkeypatch.setattr(Target, "local", lambda _: None)
        yield found


@pytest.fixture
def service(tmp_path, monkeypatch, nodes):
    """`write` sets the code of the functions `f` and `g`, and the top of wallet.toml."""
    (image := tmp_path / "image").write_text("a zygote")
    zygote = Zygote(image, ZYGOTE)

    def build(path, **_):
        settings = tomllib.loads((path / "wallet.toml").read_text())
        tcb, secret = Tcb(snp=settings.pop("snp", 0)), settings.pop("secret", None)
        reads = settings.pop("readable", False)
        declared = (Declared("KEY", "KEY", None, ("a.example:443",), ("header",), (), reads),)
        rights = {"readable": ("KEY",)} if reads else {"secrets": secret and ("KEY",)}
        functions = {
            name: BuiltFunction(name, zygote, code, True, 1 << 20, 1.5, 100, 200, **rights)
            for name, code in (("f", (path / "f.py").read_bytes()), ("g", b"the same"))
        }
        io = (
            {"io": None if reads else zygote, "secrets": Secrets(declared, path, {"KEY": secret})}
            if secret
            else {}
        )
        return BuiltApp(functions, (MONITOR,), tcb, None, **io, access=Access(**settings))

    def write(code, settings=""):
        (folder / "f.py").write_text(code)
        (folder / "wallet.toml").write_text(settings)

    def deploy(code, settings="", to=tuple(nodes), **options):
        write(code, settings)
        return provider.deploy([nodes[name] for name in to], **options)

    def call(app, node="default", **options):
        with Client(nodes[node], app, chip().root, **options) as client:
            return client.invoke("f", 1)

    def command(*arguments, status=0):
        done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done

    monkeypatch.setattr(builder, "build", build)
    (folder := tmp_path / "app").mkdir()
    monkeypatch.chdir(folder)
    write("first")
    provider = Provider(folder, test_root=chip().root)
    return SimpleNamespace(
        folder=folder, provider=provider, write=write, deploy=deploy, call=call, command=command
    )
