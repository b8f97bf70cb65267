"""A function's `patterns`: globs that, in order, leave files out and take them back."""

import re
from collections.abc import Sequence

from wcmatch import glob

from wallet._errors import WalletError

# Those of the Serverless Framework, whose projects bring such lists.
_FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.EXTGLOB | glob.FORCEUNIX
_MAX_ALTERNATIVES = 256


def check_glob(pattern: str) -> None:
    try:
        glob.compile(pattern.removeprefix("!"), flags=_FLAGS, limit=_MAX_ALTERNATIVES)
    except Exception:  # the library exports no class for this
        raise WalletError(f"a pattern has at most {_MAX_ALTERNATIVES} alternatives") from None


class Patterns:
    def __init__(self, patterns: Sequence[str]) -> None:
        # The last one that fits has the say.
        self._rules = [
            (not pattern.startswith("!"), text, glob.compile(text, flags=_FLAGS))
            for pattern in reversed(patterns)
            for text in [pattern.removeprefix("!").removeprefix("./")]
        ]

    def leave_out(self, name: str, is_folder: bool) -> bool:
        """Whether they leave out the file at the path `name`, or all that its folder could hold."""
        for takes, text, matcher in self._rules:
            if not is_folder:
                if matcher.match(name):
                    return not takes
            elif takes:
                fixed = re.split(r"[*?[{(@+!\\]", text)[0]
                if fixed.startswith(f"{name}/") or (fixed != text and f"{name}/".startswith(fixed)):
                    return False
            elif text.rpartition("/")[2] == "**" and matcher.match(f"{name}/_"):
                return True
        return False
