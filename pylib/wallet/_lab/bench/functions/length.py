"""A chain's last stage."""


def handler(event: bytes) -> int:
    return len(event)
