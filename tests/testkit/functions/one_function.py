"""An app whose one function returns a constant, for the tests of deployment."""

import json

from testkit.apps import wallet, write

CONFIG = 'version = 1\n[functions.f]\npath = "function.py"\n'


def returning(folder, value, config=CONFIG):
    source = f"def handler(event):\n    return {value!r}\n"
    return write(folder, {"function.py": source, "wallet.toml": config})


def invoke(url, app_file, status=0):
    done = wallet("invoke", "f", "--app", app_file, "--node", url, status=status)
    return done.stderr if status else json.loads(done.stdout)
