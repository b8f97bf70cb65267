"""The tenants of this machine's nodes, in WALLET_HOME/tenants.json. It holds no token."""

import hashlib
import json
import re
import secrets
from collections.abc import Callable
from contextlib import AbstractContextManager

from wallet._errors import WalletError
from wallet._formats.api import Tenant
from wallet._node.logs import agent_is_serving
from wallet._node.state import RunningNode, running
from wallet._system import files
from wallet._system.home import home
from wallet._system.locks import locked

MAX_TENANTS = 1000
_FILE = "tenants.json"
_VERSION = 1


def load() -> dict[str, Tenant] | None:
    """The tenants by name, or None if there has never been one."""
    path = home() / _FILE
    try:
        record = json.loads(path.read_bytes())
        if record["version"] != _VERSION:
            raise ValueError("another version of Wallet wrote it")
        return {entry["name"]: Tenant(**entry) for entry in record["tenants"]}
    except FileNotFoundError:
        return None
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise WalletError(f"cannot read {path}: {error!r}") from error


def add(name: str, quota: dict[str, int], show: Callable[[str], object]) -> None:
    """Add the tenant, or replace its token and quota, once `show` has taken the new token."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
        raise WalletError(f"{name!r} cannot name a tenant: use up to 64 letters, digits, . _ and -")
    token = secrets.token_hex(32)
    with locked(home() / f"{_FILE}.lock"):
        tenants = load() or {}
        tenants[name] = Tenant(name, hashlib.sha256(token.encode()).hexdigest(), **quota)
        if len(tenants) > MAX_TENANTS:
            raise WalletError(f"a machine has at most {MAX_TENANTS} tenants")
        with _staged(tenants):
            show(token)


def remove(name: str) -> None:
    with locked(home() / f"{_FILE}.lock"):
        tenants = load() or {}
        if tenants.pop(name, None) is None:
            raise WalletError(f"there is no tenant named {name!r}")
        with _staged(tenants):
            pass


def tell(node: RunningNode) -> None:
    """Bring `node` up to date, if it takes tenants."""
    with locked(home() / f"{_FILE}.lock"):  # or an older list could arrive after a newer one
        if node.tenants and (tenants := load()) is not None:
            with node.remote() as remote:
                remote.set_tenants(list(tenants.values()))


def tell_all() -> None:
    failures = []
    for node in filter(agent_is_serving, running()):  # one that is booting is told when it is up
        try:
            tell(node)
        except WalletError as error:
            failures.append(f"node {node.name} keeps the old tenants until it restarts: {error}")
    if failures:
        raise WalletError("\n".join(failures))


def _staged(tenants: dict[str, Tenant]) -> AbstractContextManager[None]:
    record = {"version": _VERSION, "tenants": [each._asdict() for each in tenants.values()]}
    return files.staged(home() / _FILE, json.dumps(record, indent=2).encode(), "list of tenants")
