"""Presents an outcome as text, or as a SARIF 2.1.0 log."""

from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from wallet._lab.leaks.findings import Finding, Line, Outcome, Step

# Each kind of finding's level in SARIF, and what it means.
_RULES = {
    "leak": (
        "error",
        "One request's input reaches a later request's output wherever processes are reused.",
    ),
    "state": (
        "warning",
        "A request depends on what an earlier one left, which Wallet discards after each request.",
    ),
}
_SOURCE_SHOWN = 100


def text(outcome: Outcome) -> str:
    lines = []
    for finding in outcome.findings:
        lines.append(f"{finding.write.nearest}: {finding.kind}: {finding.message}")
        for step in (finding.write, *finding.reads):
            lines.append(f"  {step.text:<7} {_where(step)}  {step.line.source[:_SOURCE_SHOWN]}")
        lines += ["  path"] * bool(finding.path)
        lines += [f"    request {s.request}  {_where(s)}  {s.text}" for s in finding.path]
        lines.append("")
    count = len(outcome.findings)
    lines.append(f"{count or 'no'} finding{'s' * (count != 1)} in {outcome.requests} requests")
    # Sources and the names in events are the user's text, not the terminal's commands.
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)


def _where(step: Step) -> str:
    return f"{step.line} (from {step.caller})" if step.caller else str(step.line)


def sarif(outcome: Outcome) -> dict[str, Any]:
    rules = [
        {"id": kind, "shortDescription": {"text": about}, "defaultConfiguration": {"level": level}}
        for kind, (level, about) in _RULES.items()
    ]
    problems = [{"level": "error", "message": _message(each)} for each in outcome.failures]
    run = {
        "tool": {
            "driver": {"name": "wallet leaks", "version": version("wallet-faas"), "rules": rules}
        },
        "invocations": [
            {"executionSuccessful": not problems, "toolExecutionNotifications": problems}
        ],
        "results": [_result(finding) for finding in outcome.findings],
    }
    return {"version": "2.1.0", "runs": [run]}


def _result(finding: Finding) -> dict[str, Any]:
    flow = [{"location": _step(s)} for s in finding.path or (finding.write, finding.reads[0])]
    return {
        "ruleId": finding.kind,
        "level": _RULES[finding.kind][0],
        "message": _message(finding.message),
        "locations": [_location(finding.write.nearest)],
        "relatedLocations": [_step(step) for step in (finding.write, *finding.reads)],
        "codeFlows": [{"threadFlows": [{"locations": flow}]}],
    }


def _message(plain: str) -> dict[str, str]:
    # Brackets would make a link (section 3.11.6), and braces a placeholder (3.11.5).
    escapes = {"[": r"\[", "]": r"\]", "{": "{{", "}": "}}"}
    return {"text": plain.translate(str.maketrans(escapes))}


def _step(step: Step) -> dict[str, Any]:
    return _location(step.line) | {"message": _message(f"request {step.request}: {step.text}")}


def _location(line: Line) -> dict[str, Any]:
    path = Path(line.file)
    uri = path.as_uri() if path.is_absolute() else quote(line.file, errors="surrogateescape")
    region = {"startLine": max(1, line.number), "snippet": {"text": line.source}}
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}
