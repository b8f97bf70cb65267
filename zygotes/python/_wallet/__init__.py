"""What runs inside a Python zygote: it imports a function and serves its requests."""

import os
import sys

if os.path.isdir(f"{__path__[0]}/private"):
    from _wallet.apart import Finder

    sys.meta_path.insert(0, Finder())
