"""`wallet deploy --watch`, over three boots of a node."""

import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
from testkit.apps import WALLET, wallet, write
from testkit.functions.one_function import CONFIG, invoke, returning
from wallet import _node
from wallet._attestation.launch import firmware_measurement
from wallet._build import firmware


@contextmanager
def watching(*arguments):
    """Runs `deploy --watch`, and gives a function that waits for some text on its stderr."""
    command = [WALLET, "deploy", "--watch", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as watch:

        def wait_for(text):
            for line in watch.stderr:
                print(line)
                if text in line.decode():
                    return watch
            pytest.fail(f"the watch ended without saying {text!r}")

        try:
            yield wait_for
        finally:
            watch.terminate()


def test_watch_follows_a_restart_and_an_approved_upgrade_but_not_a_withdrawal(tmp_path):
    current = firmware.locate().igvm.read_bytes()
    upgrade = current.replace(b"vCPUs", b"vcpus")  # in a line of the monitor's log
    old, new = (firmware_measurement(igvm).hex() for igvm in (current, upgrade))
    assert old != new
    upgraded = write(tmp_path, {"upgrade.igvm": upgrade}) / "upgrade.igvm"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    folder = returning(tmp_path / "app", 1, f'{CONFIG}[platform]\nmonitors = ["{old}"]')

    with ExitStack() as cleanup:
        with _node.booted(_node.Settings(port=port)):
            wait_for = cleanup.enter_context(watching(folder, "--node", url))
            wait_for("watching")
        first = shutil.copy(folder / "wallet.app", tmp_path / "first.app")
        with _node.booted(_node.Settings(port=port)):
            wait_for("deployed f")
            assert invoke(url, first) == 1

        with _node.booted(_node.Settings(port=port, firmware=upgraded)):
            wait_for("runs another firmware")
            invoke(url, first, status=1)
            # The edit to the source is not deployed: only the approval is.
            returning(folder, 2, f'{CONFIG}[platform]\nmonitors = ["{old}", "{new}"]')
            wait_for("deployed f")
            assert invoke(url, folder / "wallet.app") == 1
            assert "runs another firmware" in invoke(url, first, status=1)

            wallet("withdraw", folder, "--node", url)
            assert wait_for("this watch ends").wait() == 0
            invoke(url, folder / "wallet.app", status=1)
