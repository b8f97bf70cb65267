"""The one form that the verifier's refusals take."""

from wallet._errors import VerificationError


class FailedCheck(VerificationError):
    """A failed check, with the value that it expected and the one that it found."""

    def __init__(self, check: str, expected: object, found: object, advice: str = "") -> None:
        self.check, self.expected, self.found = check, _show(expected), _show(found)
        self.advice = advice
        super().__init__(self.check, self.expected, self.found, advice)

    def __str__(self) -> str:
        failure = f"{self.check} check failed: expected {self.expected}, found {self.found}"
        return f"{failure}. {self.advice}" if self.advice else failure


def _show(value: object) -> str:
    text = value.hex() if isinstance(value, bytes) else str(value)
    # Names in certificates are the adversary's text, and end up on a terminal.
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
