"""How `wallet verify` and `wallet storage` show a receipt's entry for a stored object."""


def show(citation: bytes) -> str:
    """The object's id, and the mark of its version."""
    return f"{citation[:32].hex()}:{citation[32:].hex()}"
