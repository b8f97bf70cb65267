"""Runs Tamarin on the models and their mutations, and holds it to the expected verdicts.

With --check it proves nothing: it checks the models' syntax, and that verdicts.json records the
expected verdicts for exactly these files.
"""

import argparse
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PROVER = "tamarin-prover"
FORMAT = 1
# Seconds for one run of the prover, which need not terminate on a changed model.
TIMEOUT = 900

MISSING = f"""{PROVER} is not on PATH, so nothing was proved. Install Tamarin 1.10 or later, with
Maude: `brew install tamarin-prover/tap/tamarin-prover`, or a binary from
https://github.com/tamarin-prover/tamarin-prover/releases"""

WELLFORMED = "All wellformedness checks were successful"
VERDICT = re.compile(r"^ +(\w+) \((?:all-traces|exists-trace)\): (.+) \(\d+ steps\)$", re.MULTILINE)
# An action that stands for a check in the code, and the check's name.
CHECK = re.compile(r"\bCheck\w*\('(\w+)',")
RESTRICTION = re.compile(r'(restriction \w+:\s*"[^"]*?\b(Check\w*)\([^"]*")')
VERIFIED, ATTACK = "verified", "falsified - found trace"

# For each run's name, each lemma's verdict.
Verdicts = dict[str, dict[str, str]]


class Failure(Exception):
    """The proofs do not stand, for the reason given."""


@dataclass(frozen=True)
class Run:
    """One call of the prover, on a model or on a mutation of it."""

    name: str
    theory: str
    expected: dict[str, str]
    mutated: bool


def plan(folder: Path) -> list[Run]:
    """Every model with all of its lemmas, then every mutation with the lemma that it breaks."""
    expected = tomllib.loads((folder / "expected.toml").read_text("utf-8"))
    if gone := [name for name in expected if not (folder / f"{name}.spthy").exists()]:
        raise Failure(f"there is no model {gone[0]}.spthy")
    models, mutations = [], []
    for path in sorted(folder.glob("*.spthy")):
        theory, entry = path.read_text("utf-8"), expected.get(path.stem, {})
        lemmas = re.findall(r"^\s*lemma\s+(\w+)", theory, re.MULTILINE)
        attacks, breaks = entry.get("falsified", []), entry.get("without", {})
        if unknown := {*attacks, *breaks.values()} - {*lemmas}:
            raise Failure(f"{path.name} has no lemma {', '.join(sorted(unknown))}")
        if "exists-trace" not in theory:
            raise Failure(f"{path.name} has no lemma which shows that it can run")
        verdicts = {lemma: ATTACK if lemma in attacks else VERIFIED for lemma in lemmas}
        models.append(Run(path.name, theory, verdicts, mutated=False))
        mutations += [
            Run(f"{path.name} without {key}", mutate(theory, key.split()), {lemma: ATTACK}, True)
            for key, lemma in breaks.items()
        ]
        if spared := {*CHECK.findall(theory)} - {*" ".join(breaks).split()}:
            raise Failure(f"{path.name}: no mutation drops {', '.join(sorted(spared))}")
    # The longest starts first, so that it does not run on alone at the end.
    return sorted(models, key=lambda run: -len(run.theory)) + mutations


def mutate(theory: str, checks: list[str]) -> str:
    """`theory` with each of `checks` turned into an action that no restriction mentions."""
    for check in checks:
        if (count := CHECK.findall(theory).count(check)) != 1:
            raise Failure(f"the check {check!r} occurs {count} times, not once")
    theory = CHECK.sub(lambda it: f"Dropped{it[0]}" if it[1] in checks else it[0], theory)
    # The prover warns of a restriction whose only check has gone.
    for restriction, action in RESTRICTION.findall(theory):
        if not re.search(rf"\b{action}\('", theory):
            theory = theory.replace(restriction, "")
    # A reused lemma that no longer holds could hide the attack.
    return theory.replace(" [reuse]", "")


def prove(run: Run) -> dict[str, str]:
    """The prover's verdicts. Its exit code is 0 even for a falsified lemma or a warning."""
    # A mutation changes no message, so the slow check that messages can be derived would repeat.
    flags = [f"--derivcheck-timeout={0 if run.mutated else TIMEOUT}"]
    flags += [f"--prove={lemma}" for lemma in run.expected] if run.mutated else ["--prove"]
    # The models have no loops, so a plain depth-first search ends, and finds long traces sooner.
    flags += ["--stop-on-trace=SEQDFS"]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.spthy")
        path.write_text(run.theory, "utf-8")
        output = call_prover(run.name, *flags, str(path), "+RTS", "-N1", "-A32m", "-RTS")
    if WELLFORMED not in output or "WARNING" in output:
        raise Failure(f"{run.name} is not wellformed:\n{output[output.find('WARNING') :][:4000]}")
    found = dict(VERDICT.findall(output.rpartition("summary of summaries")[2]))
    verdicts = {lemma: found.get(lemma, "no verdict") for lemma in run.expected}
    print("".join(f"{run.name}: {k}: {v}\n" for k, v in verdicts.items()), end="", flush=True)
    return verdicts


def call_prover(name: str, *arguments: str) -> str:
    try:
        result = subprocess.run(
            [PROVER, *arguments],
            capture_output=True,
            encoding="utf-8",
            timeout=TIMEOUT,
            env=os.environ | {"LC_ALL": "C.UTF-8"},
        )
    except subprocess.TimeoutExpired:
        raise Failure(f"{name}: the prover did not finish in {TIMEOUT} s") from None
    if result.returncode:
        raise Failure(f"{name}: the prover failed:\n{result.stderr[-4000:]}")
    return result.stdout


def compare(runs: list[Run], verdicts: Verdicts) -> None:
    wrong = [
        f"{run.name}: {lemma}: expected {expected!r}, found {found!r}"
        for run in runs
        for lemma, expected in run.expected.items()
        if (found := verdicts.get(run.name, {}).get(lemma, "no verdict")) != expected
    ]
    if wrong:
        raise Failure("unexpected verdicts:\n" + "\n".join(wrong))


def digests(runs: list[Run]) -> dict[str, str]:
    """The SHA-256 of each model, with its line ends as LF."""
    return {r.name: hashlib.sha256(r.theory.encode()).hexdigest() for r in runs if not r.mutated}


def prove_all(folder: Path) -> str:
    if not shutil.which(PROVER):
        raise Failure(MISSING)
    runs = plan(folder)
    version = re.search(r"tamarin-prover ([\d.]+)", call_prover("--version", "--version"))
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))
    try:
        verdicts = dict(zip((run.name for run in runs), pool.map(prove, runs), strict=True))
    finally:
        pool.shutdown(cancel_futures=True)
    compare(runs, verdicts)
    record = {
        "format": FORMAT,
        "prover": version[0] if version else PROVER,
        "sha256": digests(runs),
        "verdicts": verdicts,
    }
    (folder / "verdicts.json").write_text(json.dumps(record, indent=2) + "\n", "utf-8")
    return f"Proved with {record['prover']}: {tally(runs)}."


def check(folder: Path) -> str:
    runs = plan(folder)
    for run in runs:
        check_syntax(run)
    record = json.loads((folder / "verdicts.json").read_text("utf-8"))
    if (record["format"], record["sha256"]) != (FORMAT, digests(runs)):
        raise Failure("the models have changed since they were proved: run `make prove`")
    compare(runs, record["verdicts"])
    return (
        "NOT RE-PROVED: only the syntax and digests of the Tamarin models were checked. They are "
        f"the files for which {record['prover']} gave {tally(runs)}. `make prove` runs the prover."
    )


def check_syntax(run: Run) -> None:
    import tree_sitter
    import tree_sitter_spthy

    parser = tree_sitter.Parser(tree_sitter_spthy.language())
    node: Any = parser.parse(run.theory.encode()).root_node
    if node.has_error:
        while faulty := [child for child in node.children if child.has_error]:
            node = faulty[0]
        raise Failure(f"{run.name}: syntax error at line {node.start_point[0] + 1}")


def tally(runs: list[Run]) -> str:
    verdicts = [verdict for run in runs if not run.mutated for verdict in run.expected.values()]
    return (
        f"{verdicts.count(VERIFIED)} lemmas verified, {verdicts.count(ATTACK)} expected attacks "
        f"and {sum(run.mutated for run in runs)} mutations falsified"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="check syntax and digests only")
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent)
    arguments = parser.parse_args()
    try:
        print((check if arguments.check else prove_all)(arguments.folder))
    except (Failure, OSError) as failure:
        sys.exit(f"error: {failure}")


if __name__ == "__main__":
    main()
