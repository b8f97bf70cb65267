"""`wallet run --watch`, through good and broken saves."""

import json
import signal
import subprocess

from testkit.apps import WALLET, write

CONFIG = "version = 1\n[functions.f]\nstorage = true\n"
COUNTER = """
import io, storage
def handler(event):
    files = storage.storage.get_instance()
    files.upload_stream("seen", f"{WORD}", io.BytesIO(), False)
    return [event, sorted(files.sizes("seen"))]
"""


def test_each_save_runs_again_in_the_same_app(node, tmp_path):
    app = write(tmp_path / "app", {"wallet.toml": CONFIG, "function.py": "def handler(", "in": "1"})
    command = [WALLET, "run", app, "--watch", "--input-file", app / "in", "--name", node.name]
    with (
        (app / "results").open("w") as results,
        subprocess.Popen(command, stdout=results, stderr=subprocess.PIPE, text=True) as watch,
    ):

        def after(files):
            """What it says until it is watching again."""
            write(app, files)
            said = ""
            while "wallet: watching" not in said:
                said += (line := watch.stderr.readline())
                assert line, said
            return said

        def starts():
            with node.remote() as remote:
                return remote.contents()["starts"]

        try:
            assert "SyntaxError" in after({})
            assert "attesting" in after({"function.py": f"WORD = 'a'{COUNTER}"})
            cold = starts()["cold"]
            assert "ZeroDivisionError" in after({"function.py": "1 / 0"})
            assert "not TOML" in after({"wallet.toml": "version ="})
            after({"wallet.toml": CONFIG})
            assert "attesting" not in after({"function.py": f"WORD = 'b'{COUNTER}"})
            assert "in has changed" in after({"in": "2"})
            assert starts()["cold"] == cold
            watch.send_signal(signal.SIGINT)
            assert "Traceback" not in watch.stderr.read()
            assert watch.wait() == 0
        finally:
            watch.kill()
    lines = [*map(json.loads, (app / "results").read_text().splitlines())]
    assert lines == [[1, ["a"]], [1, ["a", "b"]], [2, ["a", "b"]]]
