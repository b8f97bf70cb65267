"""Where cases run. Each place is a context manager that gives what calls the function's handler."""

import json
import os
import stat
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import cbor2
from wallet import Client, FunctionError, _node
from wallet._build.firmware import CHECKOUT
from wallet._node import trial

from conformance.suite import FUNCTION

# The only network interface is loopback, and the user is a trustlet's.
_SANDBOX = (
    "--unshare-all --unshare-user --uid 1000 --gid 1000 --cap-drop ALL --hostname localhost "
    "--dev /dev --proc /proc --tmpfs /tmp --clearenv --new-session --die-with-parent "
    "--ro-bind /sys/devices/system /sys/devices/system"
)


def _output(command, **options):
    done = subprocess.run(command, capture_output=True, **options)
    if done.returncode:
        raise FunctionError(done.stderr.decode(errors="replace"))
    return done.stdout


@contextmanager
def native(suite):
    """This machine's Linux, with the files of the zygote and the function as the root."""
    with tempfile.TemporaryDirectory() as root:
        for name in ("dev", "proc", "sys/devices/system", "tmp"):
            Path(root, name).mkdir(parents=True)
        for name, (mode, content) in suite.files.items():
            path = Path(root, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            if stat.S_ISLNK(mode):
                path.symlink_to(os.fsdecode(content))
            else:
                path.write_bytes(content)
                path.chmod(mode)
        # A job in the background ignores SIGINT, and would pass that on to the tests.
        sandbox = ["env", "--default-signal", "bwrap", "--ro-bind", root, "/", *_SANDBOX.split()]
        command = [*sandbox, "/usr/local/bin/python3", "/function/function.py"]
        yield lambda event: json.loads(_output(command, input=json.dumps(event).encode()))


@contextmanager
def harness(suite):
    """The host harness, with the LibOS as cargo last built it."""
    function, built = suite.built.functions[FUNCTION], CHECKOUT / "target/release"
    command = [built / "wallet-libos-harness", "--libos", built / "wallet-libos"]
    with tempfile.NamedTemporaryFile(buffering=0) as archive:
        archive.write(function.archive)
        command += [function.zygote.image, archive.name, "/dev/stdin"]
        yield lambda event: cbor2.loads(_output(command, input=cbor2.dumps(event)))


@contextmanager
def trustlet(suite):
    """A trustlet, on the default node if that is up. The function's policy allows no network."""
    with (
        _node.session(settings=_node.Settings(memory=8 << 30)) as node,
        node.remote() as remote,
        trial.deployed(suite.built, node, remote) as deployed,
        Client(remote, deployed.app, node.test_root) as client,
    ):
        yield lambda event: client.invoke(FUNCTION, event, receipt=False).value
