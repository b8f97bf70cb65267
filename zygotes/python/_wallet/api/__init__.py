"""What a function gets from `import wallet`."""

from _wallet.api import objects, state

__all__ = ["objects", "state"]
