"""Builds functions that have a `bootstrap`."""

import pytest
from testkit.apps import write
from wallet._provider import builder


@pytest.fixture
def build(tmp_path):
    def build(script, settings="", files=None):
        config = f"version = 1\n[functions.f]\n{settings}\n"
        own = {} if script is None else {"bootstrap": script}
        return builder.build(
            write(tmp_path, {"wallet.toml": config, **own, **(files or {})})
        ).functions["f"]

    return build
