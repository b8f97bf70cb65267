"""The template of many distinct functions: each gets its own number in place of the marker."""


def handler(event: str) -> str:
    return event + "#NUMBER#"
