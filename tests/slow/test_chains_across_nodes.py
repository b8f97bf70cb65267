"""Chains on two nodes, with the commands of docs/chains.md."""

import json
import os
import shutil
from pathlib import Path

from testkit.apps import wallet, write
from wallet import _node

EXAMPLE = Path(__file__).parents[2] / "examples/essay"
EVENT = '"To be, or not to be"'
CHECKER = """
    import os
    from wallet import secrets

    def handler(event):
        right = secrets.equal(event["given"], os.environ["PASSWORD"])
        return event | {"right": [*event["right"], right]}
"""
TWICE = """
    version = 1
    logs = "caller"
    secrets.PASSWORD.operations = ["compare"]
    functions.here.secrets = ["PASSWORD"]
    functions.there.secrets = ["PASSWORD"]
    chains.twice.stages = ["here", "there"]
"""


def test_a_chain_goes_back_and_forth_and_its_receipt_verifies_offline(node, tmp_path):
    def command(*arguments, **options):
        return wallet(*arguments, cwd=tmp_path, **options)

    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    with _node.booted() as other:
        for place, names in ((node, ("split", "commonest")), (other, ("count", "report"))):
            command("deploy", "--keys", "k", "--node", place.url, *(f"--only={n}" for n in names))
        nodes = "--node", other.url, "--node", node.url
        done = command("invoke", "analyse", *nodes, "--input", EVENT, "--receipt", "r")
    assert json.loads(done.stdout) == {"words": 6, "commonest": {"to": 2, "be": 2}}
    assert "with 4 linked receipts" in done.stderr

    lost = command(
        "invoke", "analyse", *nodes, "--test-root", node.test_root, "--input", EVENT, status=1
    )
    assert "analyse stopped after stage 1, as no node took count" in lost.stderr
    command("withdraw", "--keys", "k", "--node", node.url)

    (tmp_path / "in.json").write_text(EVENT)
    (tmp_path / "out.json").write_text(done.stdout)
    files = "--app", "wallet.app", "--input", "in.json", "--output", "out.json"
    shown = command("verify", "r", *files, "--test-root", node.test_root).stdout
    assert "the chain analyse (split, then count, then commonest, then report)" in shown


def test_both_kinds_of_secret_work_in_a_stage_on_another_node(node, tmp_path):
    write(tmp_path, {"function.py": CHECKER, "wallet.toml": TWICE})
    options = {"cwd": tmp_path, "env": os.environ | {"PASSWORD": "open sesame"}}
    with _node.booted() as other:
        for place, name in ((node, "here"), (other, "there")):
            wallet("deploy", "--node", place.url, "--only", name, **options)
        for guess, right in (("open sesame", True), ("open barley", False)):
            event = {"given": {"$secret": guess, "operations": ["compare"]}, "right": []}
            nodes = "--node", node.url, "--node", other.url
            done = wallet("invoke", "twice", *nodes, "--input", json.dumps(event), **options)
            assert json.loads(done.stdout)["right"] == [right] * 2
            assert guess not in done.stdout + done.stderr
    wallet("withdraw", "--node", node.url, **options)
