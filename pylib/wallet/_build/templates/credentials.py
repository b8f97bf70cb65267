"""Recognises the variables of a template that should be secrets, and not text in wallet.toml."""

import re

_NAME = re.compile(
    r"(pass(word|wd|phrase)?|pwd|_pw|_auth|salt|secret|token|credentials?|dsn"
    r"|(api|access|private|secret|signing|encryption|license|auth|app|client|master|jwt)_?key)"
    r"(_?(value|string|base|base64|b64|\d+))?(_(prod|production|staging|dev|test|live|old|new))?$"
)
_VALUE = re.compile(
    r"://([^/\s:@]{0,256}:[^/\s@]{1,256}|[^/\s@]{16,256})@"
    r"|(?i:\b(password|pwd|secret|token|api_?key|sig)=[^\s;&])"
    r"|-----BEGIN [A-Z ]{0,32}PRIVATE KEY|\b(AKIA|ASIA)[A-Z0-9]{16}\b|\beyJ[\w-]{8,512}\.eyJ"
    r"|\b(gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|[sr]k_(live|test)_|sk-|whsec_|AIza|SG\.)[\w-]{16}"
    r"|hooks\.slack\.com/services/|\b(Bearer|Basic) [\w.+/=-]{16}"
)


def is_named_so(name: str) -> bool:
    """Whether `name` is like DB_PASSWORD or apiKey, and unlike SECRET_ARN or BYPASS."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name[-256:]).lower()
    return bool(
        (found := _NAME.search(words))
        and not re.search("[a-z](?<!db)(?<!pg)pass$", words[: found.end(1)])
    )


def is_in(name: str, value: object) -> bool:
    """Whether the `value` of `name` looks like a credential."""
    if not isinstance(value, str) or value in ("", "true", "false") or value.startswith("arn:"):
        return False
    if value.isdigit() and re.match("(?i)(max|min|num)_", name):
        return False
    if is_named_so(name) or _VALUE.search(value):
        return True
    # Any other key, if its value is as long and as mixed as a random one.
    is_mixed = re.search(r"\d", value) and re.fullmatch(r"[A-Za-z0-9+/=]{24,}", value)
    return bool(is_mixed and re.search("key|auth|secret|token|salt", name.lower()))
