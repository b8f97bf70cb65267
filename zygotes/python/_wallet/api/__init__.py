"""What a function gets from `import wallet`."""

from _wallet.api import hooks, objects, secrets, state
from _wallet.failures import CallerError as CallerError

# The modules.
__all__ = ["hooks", "objects", "secrets", "state"]
