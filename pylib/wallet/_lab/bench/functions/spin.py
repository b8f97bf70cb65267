"""Keeps a CPU busy."""


def handler(event: int) -> int:
    return sum(number % 7 for number in range(event))
