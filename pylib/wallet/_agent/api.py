"""What the node agent and its HTTP client agree on. docs/node.md lists the routes."""

import struct

from wallet._errors import OutcomeUnknown, Unavailable, VerificationError, WalletError

PREFIX = "/v1"
GUEST_ADDRESS = "10.0.2.15"
GUEST_PORT = 8000
# The kernel argument with the SHA-256 of the operator's token. Any user can read QEMU's arguments.
TOKEN_ARGUMENT = "wallet_token_sha256"
START_HEADER = "Wallet-Start"
# Set on every error of the agent's own, so that a proxy's error is not taken for one.
ERROR_HEADER = "Wallet-Error"
IDLE_SECONDS = 60
# What the agent logs once it accepts connections.
READY = "the agent is serving"

MAX_MESSAGE = 256 << 10
# 256 MiB of payload and 16 MiB of logs, with room for their tags, head and proof.
MAX_SEALED = 273 << 20
MAX_UPLOAD = 8 << 30

# Name, class and HTTP status, the most specific class first.
ERRORS: tuple[tuple[str, type[WalletError], int], ...] = (
    ("refused", VerificationError, 422),
    ("unavailable", Unavailable, 503),
    ("outcome-unknown", OutcomeUnknown, 500),
    ("failed", WalletError, 400),
)

# `exec` answers with frames: a kind and a length, then that many bytes.
FRAME = struct.Struct(">BI")
EXIT, STDOUT, STDERR = range(3)
