"""Does nothing, so that only the platform's own cost is left."""


def handler(event: object) -> None:
    return None
