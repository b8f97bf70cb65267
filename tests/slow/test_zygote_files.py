"""A zygote's files are checked when they are first read, which can be in a late request."""

import random
import zipfile

import pytest
from testkit.apps import write, write_wheel
from wallet import Client, OutcomeUnknown, Provider


def test_a_changed_file_of_the_zygote_fails_the_read_and_no_other(node, tmp_path):
    data = random.Random(0).randbytes(8 << 20)
    write_wheel(tmp_path / "app/wheels", "table", source="")
    with zipfile.ZipFile(next(tmp_path.glob("app/wheels/*.whl")), "a") as wheel:
        wheel.writestr(zipfile.ZipInfo("table.bin"), data)
    source = """
        import pathlib, table
        def handler(event):
            return event and len(pathlib.Path(table.__file__).with_suffix(".bin").read_bytes())
    """
    requirements = "--no-index\n--find-links wheels\ntable"
    files = {"f/function.py": source, "requirements.txt": requirements}
    config = 'version = 1\n[functions.f]\npath = "f"\nrequirements = "requirements.txt"'
    folder = write(tmp_path / "app", files | {"wallet.toml": config})
    provider = Provider(folder, test_root=node.test_root, keys=tmp_path / "key")
    zygote = provider.build().built.functions["f"].zygote
    image = bytearray(zygote.image.read_bytes())
    image[image.index(data) + len(data) // 2] ^= 1

    with node.remote() as remote:
        remote.add_zygote(write(tmp_path, {"bad": bytes(image)}) / "bad", zygote.measurement)
        client = Client(remote, provider.deploy(remote), node.test_root)
        assert client.invoke("f", 0).value == 0
        with pytest.raises(OutcomeUnknown, match="zygote refused: a chunk does not match"):
            client.invoke("f", 1)
        client = Client(remote, provider.deploy(remote), node.test_root)
        assert client.invoke("f", 1).value == len(data)
        provider.withdraw(remote)
