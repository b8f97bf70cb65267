"""The process that is a cluster: it holds the gateway, and Ray unless that was there already."""

import importlib.util
import os
import signal
import site
import sys
import time
import traceback
from dataclasses import replace
from pathlib import Path
from typing import IO, NoReturn

from wallet._build import guest_image
from wallet._cluster import state
from wallet._cluster.gateway import Gateway, serving
from wallet._cluster.plan import ClusterPlan
from wallet._emulator import test_chain
from wallet._errors import Unavailable, WalletError
from wallet._node import logs
from wallet._system.home import home
from wallet._system.progress import idle, note, step

_POLL_SECONDS = 0.2
_LAST_LINES = 40


def prepare(plan: ClusterPlan) -> IO[str]:
    """Do what needs the user's own environment, and take the plan's name."""
    if importlib.util.find_spec("ray") is None:
        raise WalletError("a cluster needs Ray: `pip install 'wallet-faas[cluster]'`")
    if plan.address is None:
        guest_image.build()
    return state.claim(plan.name)


def ray_environment(folder: Path) -> dict[str, str]:
    """The variables for a Ray of our own, whose home is `folder`. Ray reads them on import."""
    # Without this file in its home, Ray asks clouds' metadata addresses where it is running, even
    # if it is not to report that.
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        "HOME": str(folder),
        "WALLET_HOME": str(home()),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        # Whoever can use Ray's ports can run any program. Ray puts the token in its home.
        "RAY_AUTH_MODE": "token",
        # On Linux too, this makes loopback Ray's address, for all but one port of each replica.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


def run(plan: ClusterPlan) -> None:
    """Serve until SIGTERM or SIGINT, having printed the gateway's URL."""
    settings, own_ray = plan.settings, plan.address is None
    root = str(test_chain().root) if own_ray and settings.platform == "emulator" else None
    quiet = {"RAY_USAGE_STATS_ENABLED": "0"}
    os.environ.update(ray_environment(state.folder(plan.name)) if own_ray else quiet)
    from wallet._cluster.replicas import Replicas, connected

    replicas = Replicas()
    gateway = Gateway(replicas)
    _stop_on_signals()
    try:
        with serving(gateway, settings.host, settings.port, settings.public) as url:
            cluster = state.RunningCluster(plan.name, os.getpid(), url, root)
            cluster.save()
            with connected(plan):
                _stop_on_signals()  # Ray has set its own handler
                with replicas.deployed(plan):
                    gateway.members()
                    print(url, flush=True)
                    replace(cluster, ready=True).save()
                    try:
                        with idle():
                            while True:
                                signal.pause()
                    finally:
                        gateway.drain(plan.grace)
    except KeyboardInterrupt:
        note(f"cluster {plan.name} is down")


def start(plan: ClusterPlan, alive: IO[str]) -> state.RunningCluster:
    """Leave a process to `run` the plan and hold `alive`, and wait until its nodes are up."""
    log = state.folder(plan.name) / "cluster.log"
    with alive, log.open("w") as output:
        if (child := os.fork()) == 0:
            _run_detached(plan, output)
    try:
        with step(f"starting {'Ray and ' if plan.address is None else ''}the nodes"):
            while not os.waitpid(child, os.WNOHANG)[0]:
                if (cluster := state.find(plan.name)) and cluster.ready:
                    return cluster
                time.sleep(_POLL_SECONDS)
    except KeyboardInterrupt:
        os.kill(child, signal.SIGTERM)
        os.waitpid(child, 0)
        raise
    lines = logs.printable(log.read_text(errors="replace")).splitlines()[-_LAST_LINES:]
    raise Unavailable("\n    ".join([f"the cluster has stopped, and {log} ends with:", *lines]))


def _run_detached(plan: ClusterPlan, output: IO[str]) -> NoReturn:
    try:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
        run(plan)
    except WalletError as error:
        note(str(error))
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(0)


def _stop_on_signals() -> None:
    def stop(*_: object) -> None:
        # A second signal would cut the drain short and, on another's Ray, leave the nodes up.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)
