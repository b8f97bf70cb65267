"""Every record of docs/protocol.md. This module imports no cryptography, for the agent's sake."""

from wallet._formats.records import DIGEST, NONCE, PUBLIC_KEY, Record, Shape

# The function that an app's I/O trustlets run.
IO_FUNCTION = "wallet.io"
# The statuses of a request.
RETURNED, FAILED, STOPPED, HANDED_ON = range(4)
# The bytes of a channel's, a caller's and a request's id.
ID = 16

_ED25519 = 32
STAGE: dict[str, Shape] = {"name": str, "zygote": DIGEST, "function": DIGEST}
LIMITS: dict[str, Shape] = dict.fromkeys(
    ("memory", "deadline", "request", "reply", "object", "processes"), int
)
RIGHTS: dict[str, Shape] = {"network": [str], "storage": bool, "keep_state": bool, "secrets": bool}
RIGHTS |= {"readable": str}
CHAIN: dict[str, Shape] = {
    "name": str,
    "entry": bool,
    "stages": [{"function": int, "inputs": [int]}],
}
_ADDRESS: dict[str, Shape] = {"app": DIGEST, "policy": DIGEST, "name": str, "timeout": int}

EVIDENCE = Record(
    "evidence/2", nonce=NONCE, signing_key=_ED25519, sealing_key=PUBLIC_KEY, report=bytes
)
PROOF = Record("proof", evidence=bytes, signed=bytes)
ZYGOTE = Record("zygote", nonce=NONCE, zygote=DIGEST)
FUNCTION = Record("function", nonce=NONCE, app=DIGEST, name=str, zygote=DIGEST, function=DIGEST)

POLICY = Record(
    "policy/2",
    signer=PUBLIC_KEY,
    version=int,
    app_key=PUBLIC_KEY,
    authority=bytes,
    public=bool,
    logs=str,
    share_zygote=bool,
    memory=int,
    requests=int,
    functions=[{**STAGE, "entry": bool, **LIMITS, **RIGHTS, "earlier": bytes}],
    chains=[CHAIN],
)
APP = Record(
    "app/2",
    policy=bytes,
    issued=int,
    platform=bytes,
    past={"floor": str, "waive": [str]},
    epochs={"storage": [int], "state": [int]},
    retired=[{**STAGE, "entry": bool, **RIGHTS}],
    retired_chains=[DIGEST],
)
PROVISION = Record(
    "provision/2",
    monitor=DIGEST,
    version=int,
    policy=bytes,
    key=bytes,
    log_key=PUBLIC_KEY,
    readable=bytes,
)
ROSTER = Record(
    "roster",
    signer=PUBLIC_KEY,
    version=int,
    releases=bytes,
    revoked=bytes,
    readable=bytes,
    nonce=NONCE,
    sealed=bytes,
)
ROSTER_KEYS = Record("roster-keys", notes=bytes, storage=bytes, state=bytes, secrets=bytes)
ACKNOWLEDGEMENT = Record("acknowledgement/2", message=DIGEST, serving=bytes)
BUNDLE = Record("bundle/2", app=DIGEST, key=DIGEST, **STAGE, nonce=NONCE)
HOLDINGS = Record("holdings", roster=bytes, app=bytes, releases=[DIGEST], bundles=[DIGEST])
PLACE = Record("place", app=DIGEST, policy=DIGEST, name=str)
PLACED = Record("placed", whole=bool, node=str)

CALLER = Record("caller", id=ID, name=str, key=_ED25519, functions=[str], trial=bool)
PASS = Record("pass", certificate=bytes, signature=64, padding=bytes)
POSSESSION = Record("possession", context=DIGEST)

HELLO = Record("hello/2", app=DIGEST, key=PUBLIC_KEY, **{"pass": bytes})
WELCOME = Record("welcome", hello=DIGEST, channel=ID, secret=bytes)
PROBE = Record("probe", channel=ID)
CLOSE = Record("close", channel=ID)
STATE = Record("state", open=bool)
CANCEL = Record("cancel", channel=ID, sequence=int)
CANCELLED = Record("cancelled", proof=32)

REQUEST = Record("request/2", **_ADDRESS, time=int, nonce=NONCE)
CALL = Record("call", **_ADDRESS, channel=ID, sequence=int, nonce=NONCE, receipt=bool)
INTERMEDIATE = Record("intermediate/2", **_ADDRESS, time=int, position=int, nonce=NONCE)
REPLY = Record("reply", nonce=NONCE)
OUTCOME = Record("outcome/2", status=int, ran=int, public=int, output=int, logs=int)
RECEIPT = Record(
    "receipt/2",
    evidence=DIGEST,
    policy=DIGEST,
    roster=int,
    request=DIGEST,
    caller=64,
    caller_id=ID,
    name=str,
    position=int,
    stages=[STAGE],
    status=int,
    salts=DIGEST,
    input=DIGEST,
    output=DIGEST,
    logs=DIGEST,
    reads=bytes,
    read_count=int,
)
RECEIPT_FILE = Record(
    "receipt-file",
    policy=bytes,
    proofs=[{"proof": bytes, "certificates": [bytes]}],
    input_salt=32,
    output_salt=32,
)

QUERY = Record("query", app=DIGEST, nonce=NONCE)
JOURNAL = Record("journal", nonce=NONCE, app=DIGEST, secret=bytes, count=int)
RECORD = Record("record", app=DIGEST, number=8)
RECORDS = Record("records", records=[bytes])
ENTRY = Record(
    "entry",
    request=ID,
    caller=64,
    caller_id=ID,
    name=str,
    release=int,
    position=int,
    status=int,
    time=int,
    duration=int,
    error=int,
    logs=int,
)
