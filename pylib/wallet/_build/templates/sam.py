"""Reads the functions of a SAM or CloudFormation template."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from wallet._build.lambda_projects import NO_CONTAINERS
from wallet._build.templates import documents, drafts
from wallet._build.templates.drafts import Draft, Reading, Unresolved, items, listed, table
from wallet._build.templates.intrinsics import Intrinsics

_FUNCTIONS = ("AWS::Serverless::Function", "AWS::Lambda::Function")
_SETTINGS = {
    "Handler": "handler",
    "Runtime": "runtime",
    "MemorySize": "memory",
    "Timeout": "timeout",
}
_LOGGING = {"LogFormat": "AWS_LAMBDA_LOG_FORMAT", "ApplicationLogLevel": "AWS_LAMBDA_LOG_LEVEL"}
_HANDLED = {
    *(*_SETTINGS, "CodeUri", "Code", "Environment", "LoggingConfig", "Architectures", "Events"),
    *("Layers", "Policies", "Role", "PackageType", "SnapStart", "Description"),
}


def read(file: Path) -> Reading:
    template = table(documents.read(file))
    intrinsics, reading, others = Intrinsics(template), Reading(), []
    common = table(table(template.get("Globals")).get("Function"))
    for name, resource in table(template.get("Resources")).items():
        if (kind := table(resource).get("Type")) not in _FUNCTIONS:
            others.append(f"{name} ({kind})" if isinstance(kind, str) else name)
            continue
        own = table(resource.get("Properties"))
        draft = _function(name, _merged(common, own) if kind == _FUNCTIONS[0] else own, intrinsics)
        with suppress(Unresolved):
            if "Condition" in resource and not intrinsics.holds(resource["Condition"]):
                draft.refusal = "its Condition is false with the parameters' defaults"
        if (method := table(resource.get("Metadata")).get("BuildMethod")) in (
            "makefile",
            "esbuild",
        ):
            draft.notes.append(f"Wallet does not run its build by {method}")
        if "Dockerfile" in table(resource.get("Metadata")):
            draft.refusal = NO_CONTAINERS
        reading.functions.append(draft)
    if others:
        reading.notes.append(f"the other resources: {listed(others)}")
    if template.get("Parameters"):
        reading.notes.append("parameter overrides, as in samconfig.toml: the defaults were taken")
    return reading


def _merged(common: Any, own: Any) -> Any:
    """By SAM's rule for Globals: mappings merge, lists add up, and any other value replaces."""
    if isinstance(common, list) and isinstance(own, list):
        return common + own
    if all(isinstance(each, dict) and not _is_call(each) for each in (common, own)):
        return common | {key: _merged(common.get(key), value) for key, value in own.items()}
    return own


def _is_call(node: dict[str, Any]) -> bool:
    return any(key == "Ref" or key.startswith("Fn::") for key in node)


def _function(name: str, properties: dict[str, Any], intrinsics: Intrinsics) -> Draft:
    draft = Draft(name)

    def inner(node: Any, label: str) -> Any:
        try:
            return intrinsics.value(node)
        except Unresolved as what:
            draft.notes.append(f"its {label} depends on {what}")
            return None

    def section(key: str) -> dict[str, Any]:
        return table(inner(properties.get(key), key))

    code = properties.get("CodeUri", properties.get("Code", "."))
    if properties.get("PackageType") == "Image" or "ImageUri" in (*properties, *table(code)):
        draft.refusal = NO_CONTAINERS
    elif "InlineCode" in properties or "ZipFile" in table(code):
        draft.refusal = "its code is inside the template: save that as a file, and add its table"
    elif isinstance(code, dict) and not _is_call(code):
        draft.refusal = "its code is in S3, and Wallet needs a folder"
    draft.take("path", "CodeUri", partial(intrinsics.text, code))
    for label, key in _SETTINGS.items():
        draft.take(key, label, partial(intrinsics.text, properties.get(label)))

    variables = table(inner(section("Environment").get("Variables"), "Environment"))
    logging = {
        _LOGGING[key]: node for key, node in section("LoggingConfig").items() if key in _LOGGING
    }
    for variable, node in (logging | variables).items():
        draft.take_variable(variable, partial(intrinsics.text, node))
    draft.is_arm = items(inner(properties.get("Architectures"), "Architectures"))[-1:] == ["arm64"]
    draft.has_snap_start = section("SnapStart").get("ApplyOn") == "PublishedVersions"

    if events := table(properties.get("Events")):
        kinds = (f"{event} ({table(each).get('Type')})" for event, each in events.items())
        draft.notes.append(f"its events: {listed(kinds)}")
    if properties.get("Layers"):
        draft.notes.append(drafts.LAYERS)
    if properties.get("Policies") or properties.get("Role"):
        draft.notes.append(drafts.RIGHTS)
    if table(properties.get("FunctionUrlConfig")).get("InvokeMode") == "RESPONSE_STREAM":
        draft.notes.append(drafts.STREAMED)
    if rest := [key for key in properties if key not in _HANDLED]:
        draft.notes.append(f"its {listed(rest)}")
    return draft
