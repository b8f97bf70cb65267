"""Stands in for the monitor and the node: an empty store, keys for one run, and no secrets."""

import os
import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from _wallet import api


def _operate(operation: str, **arguments: Any) -> Any:
    """`wallet.secrets` with no key. Every check passes, so that the code behind it is followed."""
    json, base64 = import_module("json"), import_module("base64")
    if operation == "sign_jwt":
        claims = base64.urlsafe_b64encode(json.dumps(arguments["claims"]).encode())
        return f"e30.{claims.decode().rstrip('=')}."
    if operation == "verify_jwt":
        parts = arguments["token"].split(".")
        return json.loads(base64.urlsafe_b64decode(f"{parts[1]}==")) if len(parts) == 3 else {}
    return True


def install(storage: bool) -> None:
    key = os.urandom(32)

    def sealer(*_: str) -> Any:
        return import_module("_wallet.store.sealing").Sealer(key)

    sys.modules |= {"wallet": api} | {f"wallet.{name}": getattr(api, name) for name in api.__all__}
    vars(api.state).update(_sealer=sealer, _version_1_sealers=lambda *_: [])
    vars(api.secrets)["_operate"] = _operate
    if storage:
        module = sys.modules["_wallet.app_store"] = ModuleType("_wallet.app_store")
        stored: dict[str, bytes] = {}
        backend = import_module("_wallet.store.memory").Memory(lambda: stored)
        vars(module)["STORE"] = import_module("_wallet.store.store").Store(sealer, backend)
