"""Every record of docs/protocol.md. This module imports no cryptography, for the agent's sake."""

from wallet._formats.records import DIGEST, NONCE, PUBLIC_KEY, Record, Shape

# The function that an app's I/O trustlets run.
IO_FUNCTION = "wallet.io"

_CHANNEL = 16
_STAGE: dict[str, Shape] = {"name": str, "zygote": DIGEST, "function": DIGEST}
_RIGHTS: dict[str, Shape] = {"network": [str], "storage": bool, "keep_state": bool, "secrets": bool}

EVIDENCE = Record(
    "evidence", nonce=NONCE, signing_key=PUBLIC_KEY, sealing_key=PUBLIC_KEY, report=bytes
)
PROOF = Record("proof", evidence=bytes, signed=bytes)
ZYGOTE = Record("zygote", nonce=NONCE, zygote=DIGEST)
FUNCTION = Record("function", nonce=NONCE, app=DIGEST, name=str, zygote=DIGEST, function=DIGEST)

POLICY = Record(
    "policy",
    signer=PUBLIC_KEY,
    version=int,
    app_key=PUBLIC_KEY,
    authority=bytes,
    memory=int,
    requests=int,
    functions=[
        {
            "name": str,
            "zygote": DIGEST,
            "function": DIGEST,
            "entry": bool,
            "memory": int,
            "deadline": int,
            "request": int,
            "reply": int,
            "object": int,
            "processes": int,
            **_RIGHTS,
        }
    ],
    chains=[{"name": str, "entry": bool, "stages": [{"function": int, "inputs": [int]}]}],
)
APP = Record(
    "app",
    policy=bytes,
    monitors=[DIGEST],
    product=str,
    min_tcb={"bootloader": int, "tee": int, "snp": int, "microcode": int, "fmc": int},
    retired=[{**_STAGE, "entry": bool, **_RIGHTS}],
    retired_chains=[DIGEST],
)
PROVISION = Record("provision", monitor=DIGEST, policy=bytes, keys=bytes)
WITHDRAWAL = Record("withdrawal", signer=PUBLIC_KEY, version=int)
ACKNOWLEDGEMENT = Record("acknowledgement", message=DIGEST)
BUNDLE = Record("bundle", app=DIGEST, **_STAGE, nonce=NONCE)

HELLO = Record("hello", app=DIGEST, key=PUBLIC_KEY)
WELCOME = Record("welcome", hello=DIGEST, channel=_CHANNEL, secret=bytes)
PROBE = Record("probe", channel=_CHANNEL)
CLOSE = Record("close", channel=_CHANNEL)
STATE = Record("state", open=bool)

REQUEST = Record("request", app=DIGEST, policy=DIGEST, name=str, timeout=int)
CALL = Record(
    "call",
    app=DIGEST,
    policy=DIGEST,
    name=str,
    timeout=int,
    channel=_CHANNEL,
    sequence=int,
    nonce=NONCE,
    receipt=bool,
)
INTERMEDIATE = Record(
    "intermediate", app=DIGEST, policy=DIGEST, name=str, timeout=int, position=int, nonce=NONCE
)
REPLY = Record("reply", nonce=NONCE)
OUTCOME = Record("outcome", status=int, ran=int, output=int, logs=int)
RECEIPT = Record(
    "receipt",
    evidence=DIGEST,
    policy=DIGEST,
    request=DIGEST,
    name=str,
    position=int,
    stages=[_STAGE],
    status=int,
    salts=DIGEST,
    input=DIGEST,
    output=DIGEST,
    logs=DIGEST,
)
RECEIPT_FILE = Record(
    "receipt-file",
    policy=bytes,
    proofs=[{"proof": bytes, "certificates": [bytes]}],
    input_salt=32,
    output_salt=32,
)
