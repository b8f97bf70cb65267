"""The patterns by which a policy names the hosts and ports that a function may reach."""

import re

from wallet._errors import WalletError

_BYTE = r"(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
# The last label starts with a letter, as resolvers read `0x7f.1` and the like as addresses.
_NAME = r"(?=[^:]{1,253}:)(?:[a-z0-9_-]{1,63}\.)*[a-z][a-z0-9_-]{0,62}"
_PATTERN = rf"(?:\*|(?:\*\.)?{_NAME}|{_BYTE}(?:\.{_BYTE}){{3}}):(?:\*|([1-9][0-9]{{0,4}}))"


def check_pattern(pattern: str) -> None:
    match = re.fullmatch(_PATTERN, pattern)
    if not match or int(match[1] or 0) > 65535:
        raise WalletError(
            f"{pattern[:300]!r} is not HOST:PORT, where HOST is a lower-case name, an IPv4 "
            "address, *.NAME or *, and PORT is from 1 to 65535 or *"
        )
