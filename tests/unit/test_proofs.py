"""The script behind `make prove`. A stand-in plays the prover here, so nothing is proved."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MODEL = """theory Small begin
restriction equal: "All name x y #i. Check(name, x, y) @ i ==> x = y"
rule Step: [ In(x) ] --[ Check('guard', x, 'a') ]-> [ ]
lemma holds: "All x y z #i. Check(x, y, z) @ i ==> y = z"
lemma attack: "All x y z #i. Check(x, y, z) @ i ==> F"
lemma runs: exists-trace "Ex x y z #i. Check(x, y, z) @ i"
end
"""
EXPECTED = '[small]\nfalsified = ["attack"]\nwithout = { guard = "holds" }\n'
# It prints what Tamarin 1.10 does, and like it exits with 0 whatever the verdicts are.
PROVER = """#!{python}
import sys
if "--version" in sys.argv:
    sys.exit(print("tamarin-prover 0.0.0, a stand-in"))
theory = open(next(word for word in sys.argv if word.endswith(".spthy"))).read()
holds = {mutant!r} if "DroppedCheck('guard'" in theory else {holds!r}
print({wellformedness!r})
if ("restriction" in theory) != (" Check('" in theory):
    print("WARNING: a restriction has no action, or an action has lost its restriction")
print("summary of summaries:")
print(f"  holds (all-traces): {{holds}} (2 steps)")
print("  attack (all-traces): " + {attack!r} + " (3 steps)")
print("  runs (exists-trace): verified (2 steps)")
sys.exit({code})
"""
ATTACK = "falsified - found trace"


def prove(folder, *flags):
    command = [sys.executable, ROOT / "tamarin/prove.py", *flags, folder]
    return subprocess.run(command, env={"PATH": str(folder)}, capture_output=True, text=True)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "small.spthy").write_text(MODEL)
    (tmp_path / "expected.toml").write_text(EXPECTED)
    return tmp_path


def install(folder, **changes):
    answers = {"holds": "verified", "attack": ATTACK, "mutant": ATTACK, "code": 0}
    answers["wellformedness"] = "/* All wellformedness checks were successful. */"
    (folder / "tamarin-prover").write_text(
        PROVER.format(python=sys.executable, **answers | changes)
    )
    (folder / "tamarin-prover").chmod(0o755)


def test_without_the_prover_it_fails_and_says_how_to_get_it(folder):
    result = prove(folder)
    assert result.returncode == 1
    assert "brew install" in result.stderr


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"holds": ATTACK}, "holds: expected 'verified'"),
        ({"holds": "analysis incomplete"}, "found 'analysis incomplete'"),
        ({"holds": "\n"}, "found 'no verdict'"),
        ({"attack": "verified"}, "attack: expected 'falsified"),
        ({"mutant": "verified"}, "without guard: holds"),
        ({"wellformedness": "WARNING: 1 wellformedness check failed!"}, "not wellformed"),
        ({"wellformedness": ""}, "not wellformed"),
        ({"code": 1}, "the prover failed"),
    ],
)
def test_anything_unexpected_fails_and_records_nothing(folder, changes, message):
    install(folder, **changes)
    result = prove(folder)
    assert result.returncode == 1
    assert message in result.stderr
    assert not (folder / "verdicts.json").exists()


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("small.spthy", "'a'", "'b'", "changed since they were proved"),
        ("small.spthy", "]->", "]-", "syntax error at line"),
        ("small.spthy", "'guard'", "'other'", "occurs 0 times"),
        ("small.spthy", "lemma holds", "lemma renamed", "has no lemma holds"),
        ("small.spthy", "'a')", "'a'), CheckOnce('new', x)", "no mutation drops new"),
        ("small.spthy", "exists-trace", "all-traces", "no lemma which shows that it can run"),
        ("expected.toml", 'guard = "holds"', "", "no mutation drops guard"),
        ("expected.toml", '"holds"', '"attack"', "found 'no verdict'"),
        ("expected.toml", "[small]", "[other]", "no model other.spthy"),
        ("verdicts.json", '"verified"', f'"{ATTACK}"', "expected 'verified'"),
    ],
)
def test_the_check_notices_any_change_after_a_proof(folder, file, old, new, message):
    install(folder)
    assert prove(folder).returncode == 0
    (folder / "tamarin-prover").unlink()
    assert prove(folder, "--check").stdout.startswith("NOT RE-PROVED")
    (folder / file).write_text((folder / file).read_text().replace(old, new))
    result = prove(folder, "--check")
    assert result.returncode == 1
    assert message in result.stderr


def test_checks_under_one_key_are_dropped_together(folder):
    model = MODEL.replace("Check('guard'", "Check('spare', x, 'a'), Check('guard'")
    (folder / "small.spthy").write_text(model)
    (folder / "expected.toml").write_text(EXPECTED.replace("guard", '"spare guard"'))
    install(folder)
    prover = folder / "tamarin-prover"
    both = "DroppedCheck('spare', x, 'a'), DroppedCheck('guard'"
    prover.write_text(prover.read_text().replace("DroppedCheck('guard'", both))
    assert "1 mutations falsified" in prove(folder).stdout


def test_the_committed_verdicts_are_the_real_provers_even_in_a_crlf_checkout(tmp_path):
    for file in shutil.copytree(ROOT / "tamarin", tmp_path, dirs_exist_ok=True).glob("*.*"):
        file.write_bytes(file.read_text().replace("\n", "\r\n").encode())
    assert prove(tmp_path, "--check").returncode == 0
    assert json.loads((tmp_path / "verdicts.json").read_text())["prover"] != "tamarin-prover 0.0.0"


def test_the_docs_cover_the_models_and_point_at_code_that_exists():
    docs = (ROOT / "docs/proofs.md").read_text()
    for model in (ROOT / "tamarin").glob("*.spthy"):
        for name in re.findall(r"^(?:rule|lemma) (?!Leak_)(\w+)", model.read_text(), re.MULTILINE):
            assert f"`{name}`" in docs
    for model in tomllib.loads((ROOT / "tamarin/expected.toml").read_text()).values():
        for checks, lemma in model["without"].items():
            [row] = [line for line in docs.splitlines() if f"`{lemma}`" in line]
            assert all(f"`{check}`" in row for check in checks.split())
    places = re.findall(r"`([\w/]+\.(py|rs)):(\w+)`", docs)
    assert places
    for file, language, name in places:
        crate = "" if "/" in file else "monitor/protocol/src"
        folder = {"py": "pylib/wallet", "rs": crate}[language]
        assert re.search(rf"\b(def|fn|class) {name}\b", (ROOT / folder / file).read_text()), name
