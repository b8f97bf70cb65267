"""Returns its input."""


def handler(event: bytes) -> bytes:
    return event
