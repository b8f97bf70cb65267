"""A function's environment variables: those that AWS Lambda sets, and its provider's own."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from wallet._errors import WalletError

MAX_SIZE = 64 << 10
_REGIONS = ("AWS_REGION", "AWS_DEFAULT_REGION")
_ACCOUNT = "000000000000"
# The same for all functions. A zygote has them too, for the modules that it preloads.
COMMON = {
    **dict.fromkeys(_REGIONS, "us-east-1"),
    "AWS_LAMBDA_FUNCTION_VERSION": "$LATEST",
    "AWS_LAMBDA_INITIALIZATION_TYPE": "on-demand",
    "LAMBDA_RUNTIME_DIR": "/var/runtime",
    "LAMBDA_TASK_ROOT": "/function",
    "TZ": ":UTC",
}
_RESERVED = re.compile(
    r"_HANDLER|LAMBDA_(TASK_ROOT|RUNTIME_DIR)|AWS_LAMBDA_(RUNTIME_API|INITIALIZATION_TYPE"
    r"|FUNCTION_(NAME|VERSION|MEMORY_SIZE))"
)
# A runtime, or a library below it, has read these before it gets its function.
_READ_AT_START = re.compile(
    r"(LD_|GLIBC_|MALLOC_|LC_|PYTHON|NODE_(?!ENV$)|UV_|OPENSSL_|SSL_CERT_).*"
    r"|TZ|TZDIR|LANG|LOCPATH|GCONV_PATH|HOME|TMPDIR"
)


def check_name(name: str) -> None:
    if _RESERVED.fullmatch(name):
        raise WalletError("Wallet sets that variable itself, as Lambda does")


def as_text(value: object) -> str:
    """A value of the table `env`. No error quotes it."""
    if isinstance(value, bool | int):
        return str(value).lower()
    # 3.10 would become 3.1, and a date would lose its spelling.
    if not isinstance(value, str):
        raise ValueError("put the value in quotes")
    if "\0" in value:
        raise ValueError("a variable cannot hold a NUL")
    return value


def check_size(own: Mapping[str, str]) -> None:
    if sum(len(f"{name}={value}".encode()) for name, value in own.items()) > MAX_SIZE:
        raise WalletError(f"a function's variables take at most {MAX_SIZE >> 10} KiB in all")


def describe(
    *,
    name: str,
    handler: str,
    memory: int,
    runtime: str,
    own: Mapping[str, str],
    readable: Sequence[str],
    preloads: bool,
) -> dict[str, Any]:
    """The environment's part of a function's description.

    With `preloads`, the zygote imports modules, which may read any variable.
    """
    region = next((own[key] for key in _REGIONS if key in own), COMMON["AWS_REGION"])
    variables = COMMON | dict.fromkeys(_REGIONS, region)
    variables |= {
        "_HANDLER": handler,
        "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": str(memory >> 20),
        "AWS_LAMBDA_FUNCTION_NAME": name,
        "AWS_LAMBDA_LOG_GROUP_NAME": f"/aws/lambda/{name}",
        "AWS_LAMBDA_LOG_STREAM_NAME": "[$LATEST]wallet",
    }
    if runtime != "provided":
        suffix = ".x" if runtime.startswith("nodejs") else ""
        variables["AWS_EXECUTION_ENV"] = f"AWS_Lambda_{runtime}{suffix}"
    return {
        "arn": f"arn:aws:lambda:{region}:{_ACCOUNT}:function:{name}",
        "env": dict(sorted((variables | dict(own)).items())),
        "readable": list(readable),
        "restart": (preloads and bool(own or readable)) or any(map(_READ_AT_START.fullmatch, own)),
    }
