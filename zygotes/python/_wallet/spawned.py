"""The main module of a fresh interpreter that `multiprocessing` starts for a function.

It has the parent's `sys.path` by now, but neither the importer nor `wallet`.
"""

import os
import sys


def _set_up() -> None:
    inherited = sys.path
    folders = [entry for entry in inherited if os.path.exists(f"{entry}/.wallet/function.json")]
    # No module of the function may stand in for one that the bootstrap imports.
    sys.path = [entry for entry in inherited if entry not in folders]
    from _wallet import bootstrap, importer

    bootstrap.provide_wallet()
    if folders:  # there is none while the zygote preloads
        sys.path_importer_cache.pop(folders[0], None)
        importer.add_function_folder(folders[0])
        importer.hide_namesakes(folders[0])
    sys.path = inherited


if __name__ == "__mp_main__":
    _set_up()
