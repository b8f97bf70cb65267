"""A chain's first stage: makes a data object of the size that it is given."""

from typing import Any

from wallet import objects


def handler(event: int) -> Any:
    data = objects.get(objects.create(event))
    data[:] = b"\1" * event
    return data
