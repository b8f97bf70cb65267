"""Compiles every source under a folder that stands for a zygote's root, reproducibly.

The zygote's own interpreter runs this on the build machine. It prints the syntax errors as JSON.
"""

import json
import os
import py_compile
import sys
import warnings


def main(root: str) -> None:
    """Write each source's bytecode beside it, and report the sources that have none."""
    warnings.simplefilter("ignore")
    # Bytecode shows which strings were interned when it was written, so the order is fixed.
    sources = sorted(
        os.path.join(folder, name)
        for folder, _, names in os.walk(root)
        for name in names
        if name.endswith(".py") and not os.path.islink(os.path.join(folder, name))
    )
    errors = {}
    for source in sources:
        path = source.removeprefix(root)
        try:
            # Unchecked: the source is measured too, and hashing it at each import costs time.
            mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
            py_compile.compile(source, dfile=path, doraise=True, invalidation_mode=mode)
        except py_compile.PyCompileError as error:
            errors[path] = error.msg.rstrip()
    json.dump(errors, sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1])
