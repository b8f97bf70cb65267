"""What a node or gateway and its HTTP client agree on. docs/http-api.md lists the routes."""

import struct
from typing import NamedTuple

from wallet._errors import (
    Busy,
    CallerRefused,
    OutcomeUnknown,
    Replayed,
    StaleApp,
    Unavailable,
    VerificationError,
    WalletError,
)

PREFIX = "/v1"
GUEST_ADDRESS = "10.0.2.15"
GUEST_PORT = 8000
PUBLIC_PORT = 8080  # the same routes but the operator's, for other machines
SPARE_PORT = 8443  # for a program other than the agent
REGISTRY_SERVICE = ("10.0.2.100", 2)
# The kernel argument that lists which of "public", "registry" and "tenants" the node has.
FEATURES_ARGUMENT = "wallet_features"
# The kernel argument with the SHA-256 of the operator's token. Any user can read QEMU's arguments.
TOKEN_ARGUMENT = "wallet_token_sha256"
START_HEADER = "Wallet-Start"
# Set on every error of the agent's own, so that a proxy's error is not taken for one.
ERROR_HEADER = "Wallet-Error"
# The type of a gateway's certificates: a record with the table of each of its hosts.
TABLES = "application/cbor"
IDLE_SECONDS = 60
# What the agent logs once it accepts connections.
READY = "the agent is serving"
# Why a node that drains is not ready.
DRAINING = "the node is shutting down"
# What it logs after an OpenWhisk activation, which OpenWhisk looks for in a container's output.
END_OF_ACTIVATION = "XXX_THE_END_OF_A_WHISK_ACTIVATION_XXX"

MAX_NODES = 256  # of one cluster
# The bytes of a function's archive, for the builder, the provider and the node alike.
MAX_ARCHIVE = 512 << 20
MAX_MESSAGE = 256 << 10
# 256 MiB of payload and 16 MiB of logs, with room for their tags, head and proof.
MAX_SEALED = 273 << 20
MAX_BUNDLE = MAX_ARCHIVE + (1 << 20)  # with its head and tags
MAX_APP_FILE = 1 << 20
MAX_UPLOAD = 8 << 30
MAX_WRAPPED = 64 << 20  # a CloudEvent, or what OpenWhisk sends

# Name, class and HTTP status, the most specific class first.
ERRORS: tuple[tuple[str, type[WalletError], int], ...] = (
    ("stale", StaleApp, 409),
    ("caller", CallerRefused, 403),
    ("replayed", Replayed, 409),
    ("refused", VerificationError, 422),
    ("busy", Busy, 429),
    ("unavailable", Unavailable, 503),
    ("outcome-unknown", OutcomeUnknown, 500),
    ("failed", WalletError, 400),
)

# `exec` answers with frames: a kind and a length, then that many bytes.
FRAME = struct.Struct(">BI")
EXIT, STDOUT, STDERR = range(3)


class Tenant(NamedTuple):
    """The holder of a deploy token, which is known by its SHA-256 in hex, and their quota."""

    name: str
    token_digest: str
    apps: int = 16
    functions: int = 256
    size: int = 1 << 30  # of bundles and uploaded images
    requests: int = 16  # running or waiting, for all of the tenant's apps

    @property
    def quota(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in self._field_defaults}
