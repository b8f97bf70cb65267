"""The bootstrap's own dependencies are not the function's."""

from testkit.apps import write, write_wheel
from testkit.functions.host_harness import serve
from testkit.packages import LOCAL, SEALS, python
from wallet._build import packages
from wallet._build.wheels import Wheel
from wallet._provider import builder

SOURCE = f"""{SEALS}
import cbor2, cryptography

def handler(event):
    return [cbor2.OWN, cryptography.OWN, seals(event)]
"""


def test_a_function_and_the_bootstrap_each_get_their_own(tmp_path):
    for name in ("cbor2", "cryptography"):
        write_wheel(tmp_path / "wheels", name, source=f"OWN = {name!r}")
    files = {"function.py": SOURCE, "requirements.txt": LOCAL + "cbor2\ncryptography"}
    write(tmp_path, files | {"wallet.toml": "version = 1\n[functions.f]\nstorage = true"})
    (function,) = builder.build(tmp_path).functions.values()
    assert serve(function, b"data") == ([["cbor2", "cryptography", b"data"]], "")


def test_a_version_that_fits_is_shared():
    theirs = Wheel("cbor2-6.0.0-py3-none-any.whl", "0" * 64)
    assert packages.for_bootstrap(python(), [theirs], storage=False) == []
