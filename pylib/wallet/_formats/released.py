"""Version 1 of the records that users hold in files. They are read, and never written or sent."""

from wallet._formats.messages import CHAIN, LIMITS, STAGE
from wallet._formats.records import DIGEST, NONCE, PUBLIC_KEY, Record, Shape

_RIGHTS: dict[str, Shape] = {"network": [str], "storage": bool, "keep_state": bool, "secrets": bool}

POLICY_1 = Record(
    "policy",
    signer=PUBLIC_KEY,
    version=int,
    app_key=PUBLIC_KEY,
    authority=bytes,
    memory=int,
    requests=int,
    functions=[{**STAGE, "entry": bool, **LIMITS, **_RIGHTS}],
    chains=[CHAIN],
)
APP_1 = Record(
    "app",
    policy=bytes,
    monitors=[DIGEST],
    product=str,
    min_tcb={"bootloader": int, "tee": int, "snp": int, "microcode": int, "fmc": int},
    retired=[{**STAGE, "entry": bool, **_RIGHTS}],
    retired_chains=[DIGEST],
)
EVIDENCE_1 = Record(
    "evidence", nonce=NONCE, signing_key=PUBLIC_KEY, sealing_key=PUBLIC_KEY, report=bytes
)
RECEIPT_1 = Record(
    "receipt",
    evidence=DIGEST,
    policy=DIGEST,
    request=DIGEST,
    name=str,
    position=int,
    stages=[STAGE],
    status=int,
    salts=DIGEST,
    input=DIGEST,
    output=DIGEST,
    logs=DIGEST,
)
KEYS_1 = Record("keys", signer=48, app_key=48, storage_key=32, version=int, policy=bytes)
