"""Reads the functions of a Serverless Framework configuration."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from wallet._build.lambda_projects import NO_CONTAINERS, SERVERLESS_PROGRAMS
from wallet._build.templates import documents, drafts
from wallet._build.templates.drafts import Draft, Reading, Unresolved, items, listed, table
from wallet._build.templates.intrinsics import Intrinsics
from wallet._build.templates.variables import Variables
from wallet._errors import WalletError

_SETTINGS = {
    "handler": "handler",
    "runtime": "runtime",
    "memorySize": "memory",
    "timeout": "timeout",
}
_LOGGING = {"logFormat": "AWS_LAMBDA_LOG_FORMAT", "applicationLogLevel": "AWS_LAMBDA_LOG_LEVEL"}
_RIGHTS = ("iam", "iamRoleStatements", "iamManagedPolicies", "role")
_HANDLED = {
    *(*_SETTINGS, *_RIGHTS, "environment", "architecture", "events", "layers", "package", "logs"),
    *("image", "module", "snapStart", "description"),
}


def read(file: Path) -> Reading:
    if file.name in SERVERLESS_PROGRAMS:
        raise WalletError(
            f"{file} is a program, and Wallet runs none to read a template: save what "
            "`serverless print` prints as serverless.yml"
        )
    return _Service(table(documents.read(file)), file).read()


class _Service:
    def __init__(self, root: dict[str, Any], file: Path) -> None:
        self._root, self._file, self._reading = root, file, Reading()
        self._variables = Variables(root, file.parent)
        provider = self._filled(root.get("provider"), "provider", self._reading.notes)
        self._provider = {"name": provider} if isinstance(provider, str) else table(provider)
        region = None
        with suppress(Unresolved):
            region = self._variables.region()
        self._intrinsics = Intrinsics({}, region)

    def read(self) -> Reading:
        root, notes = self._root, self._reading.notes
        if self._filled(self._provider.get("name", "aws"), "provider", notes) != "aws":
            raise WalletError(f"{self._file} is for another provider than AWS")
        for group in items(self._filled(root.get("functions"), "functions", notes)):
            for name, node in table(self._filled(group, "functions", notes)).items():
                self._reading.functions.append(self._function(name, node))
        if any(key in self._provider for key in _RIGHTS):
            notes.append("the IAM role: a function has no AWS credentials but its own secrets")
        if rest := [
            key for key in self._provider if key not in {*_HANDLED, "name", "stage", "region"}
        ]:
            notes.append(f"the provider's {listed(rest)}")
        if plugins := [name for name in items(root.get("plugins")) if isinstance(name, str)]:
            notes.append(f"what the plugins do: {listed(plugins)}")
        if rest := [
            key for key in ("resources", "layers", "constructs", "stepFunctions") if key in root
        ]:
            notes.append(f"the {listed(rest)}")
        if self._variables.defaulted:
            notes.append(f"the values of {listed(self._variables.defaulted)}: fallbacks were taken")
        return self._reading

    def _filled(self, node: Any, label: str, notes: list[str]) -> Any:
        try:
            return self._variables.value(node)
        except Unresolved as what:
            notes.append(f"the {label}, which depends on {what}")
            return None

    def _text(self, node: Any) -> str | None:
        return self._intrinsics.text(self._variables.whole(node))

    def _function(self, name: str, node: Any) -> Draft:
        draft = Draft(name)

        def section(holder: dict[str, Any], key: str) -> dict[str, Any]:
            return table(self._filled(holder.get(key), key, draft.notes))

        own = table(self._filled(node, "whole function", draft.notes))
        settings = self._provider | own
        if "image" in own:
            draft.refusal = NO_CONTAINERS
        # `module` is of the plugin serverless-python-requirements.
        draft.take("path", "module", partial(self._text, own.get("module", ".")))
        for label, key in _SETTINGS.items():
            draft.take(key, label, partial(self._text, settings.get(label)))

        logs = section(section(self._provider, "logs"), "lambda") | section(own, "logs")
        variables = {_LOGGING[key]: value for key, value in logs.items() if key in _LOGGING}
        if "region" in self._provider:
            variables["AWS_REGION"] = self._provider["region"]
        variables |= section(self._provider, "environment") | section(own, "environment")
        for variable, value in variables.items():
            draft.take_variable(variable, partial(self._text, value))
        draft.is_arm = self._filled(settings.get("architecture"), "architecture", []) == "arm64"
        draft.has_snap_start = own.get("snapStart") == "true"
        self._package(draft, section(self._root, "package"), section(own, "package"))

        if events := items(self._filled(own.get("events"), "events", draft.notes)):
            kinds = (next(iter(each), "") if isinstance(each, dict) else each for each in events)
            draft.notes.append(f"its events: {listed(kinds)}")
        if settings.get("layers"):
            draft.notes.append(drafts.LAYERS)
        if any(key in own for key in _RIGHTS):
            draft.notes.append(drafts.RIGHTS)
        if table(own.get("url")).get("invokeMode") == "RESPONSE_STREAM":
            draft.notes.append(drafts.STREAMED)
        if rest := [key for key in own if key not in _HANDLED]:
            draft.notes.append(f"its {listed(rest)}")
        return draft

    def _package(self, draft: Draft, common: dict[str, Any], own: dict[str, Any]) -> None:
        if "artifact" in common | own:
            draft.notes.append("its artifact: Wallet packs a folder, and not a zip file")
        # A function's own patterns count only if it has a package of its own.
        packages = (common, own) if (common | own).get("individually") == "true" else (common,)
        if draft.settings.get("path") != ".":
            return
        try:
            for keys in (("exclude",), ("include", "patterns")):
                for key, package in ((key, package) for package in packages for key in keys):
                    for node in items(self._variables.value(package.get(key))):
                        pattern = self._text(node) or ""
                        is_negative = pattern.startswith("!") != (key == "exclude")
                        if glob := pattern.removeprefix("!").removeprefix("./"):
                            draft.patterns.append("!" * is_negative + glob)
        except Unresolved as what:
            draft.patterns.clear()
            draft.notes.append(f"its package patterns, which depend on {what}")
