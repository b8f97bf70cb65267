from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from testkit.stand_ins.host_monitor import HostMonitor, Tenant, chain, chip, rule
from testkit.stand_ins.stand_in_node import served
from wallet._cli import main


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A node with an app, whose app file and test root are in the working folder."""
    monkeypatch.chdir(tmp_path)
    tenant = Tenant(rule("score"), rule("other"), chains=(chain("both", "score", "other"),))
    with HostMonitor() as host, served(host) as url:
        client = tenant.deploy(host)
        tenant.app.save("wallet.app")
        (tmp_path / "root").write_bytes(chip().root)
        options = "--node", url, "--test-root", "root"
        yield SimpleNamespace(host=host, tenant=tenant, client=client, url=url, options=options)


@pytest.fixture
def wallet():
    def run(*arguments, status=0):
        result = CliRunner(catch_exceptions=False).invoke(main, arguments, color=True)
        assert result.exit_code == status, result.output
        return result

    return run
