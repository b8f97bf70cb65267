"""Runs `wallet simulate` on traces that the tests write."""

import json

import pytest
from click.testing import CliRunner
from wallet._cli import main


@pytest.fixture
def command():
    return lambda *arguments: CliRunner().invoke(main, ["simulate", *map(str, arguments)])


@pytest.fixture
def simulate(command):
    def run(*arguments):
        result = command(*arguments, "--json")
        assert result.exit_code == 0, (result.output, result.exception)
        return json.loads(result.stdout)

    return run


@pytest.fixture
def replay(simulate, tmp_path):
    """The JSON for Wallet with those `starts`, on (app, function, arrival, duration) rows."""

    def run(rows, starts, **settings):
        trace, bench = tmp_path / "trace.csv", tmp_path / "bench.json"
        lines = (f"{app},{name},{arrival + time},{time}\n" for app, name, arrival, time in rows)
        trace.write_text("app,func,end_timestamp,duration\n" + "".join(lines))
        times = dict(zip(("cold", "lukewarm", "warm"), starts, strict=True))
        bench.write_text(json.dumps({"version": 1, "emulated": False, "starts": times}))
        options = (f"--{name.replace('_', '-')}={value}" for name, value in settings.items())
        return simulate(trace, "--starts", bench, "--system", "wallet", *options)["runs"][0]

    return run
