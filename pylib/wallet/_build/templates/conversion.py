"""Writes the functions of a template as a wallet.toml, and lists what that leaves behind."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w
from pydantic import ValidationError

from wallet._artifacts.secrets import MAX_SECRETS
from wallet._build import config, handler_names, lambda_projects, requirements, runtimes
from wallet._build.templates import credentials, sam, serverless
from wallet._build.templates.drafts import Draft, Unresolved, listed
from wallet._errors import WalletError
from wallet._formats.policy import MAX_FUNCTIONS, MAX_TIMEOUT
from wallet._formats.variables import NAME as VARIABLE
from wallet._formats.variables import check_secret_name
from wallet._system.terminal import one_line
from wallet._system.text import inside, read_text

# A request here may include the runtime's start, /tmp counts as memory, and emulation is slow.
MIN_MEMORY, MIN_TIMEOUT = 256, 60
_MAX_MEMORY = 10_240
_BUILT = (".aws-sam/**", ".serverless/**", "samconfig.toml")
_NETWORK = (
    "the network: Wallet grants none, so list each function's hosts under `network`, AWS's too"
)


@dataclass
class Conversion:
    """The text of a wallet.toml, its functions' names, and what was not carried over."""

    text: str = ""
    functions: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class _Secret(NamedTuple):
    """The environment variable that a secret comes from, and what the template had for it."""

    variable: str
    was: str


def convert(file: Path) -> Conversion:
    reading = (sam if file.name in lambda_projects.SAM_FILES else serverless).read(file)
    if len(reading.functions) > MAX_FUNCTIONS:
        raise WalletError(f"{file} has over {MAX_FUNCTIONS} functions, which is an app's limit")
    result, tables = Conversion(), []
    secrets: dict[str, _Secret] = {}
    for draft in reading.functions:
        try:
            tables.append(_Table(draft, file, secrets).text())
        except WalletError as error:
            result.notes.append(f"{draft.name:.64} is left out: {error}")
        else:
            result.functions.append(draft.name)
            result.notes += [f"{draft.name}: {text}" for text in dict.fromkeys(draft.notes)]
    if not tables:
        reasons = "".join(f"\n{one_line(text)}" for text in (result.notes or reading.notes)[:20])
        raise WalletError(f"{file} has no function that Wallet can run{reasons}")
    for name, (variable, _) in secrets.items():
        source = {} if variable == name else {"env": variable}
        tables.append(tomli_w.dumps({"secrets": {name: {"readable": True, **source}}}))
    result.notes = [*map(one_line, (*result.notes, *reading.notes, _NETWORK))]
    head = f"# Written by `wallet init` from {file.name}. These were not carried over:\n"
    head += "".join(f"# - {text}\n" for text in result.notes)
    result.text = "\n".join([f"version = {config.VERSION}\n", head, *tables])
    if len(result.text.encode(errors="replace")) > 1 << 20:
        raise WalletError(f"the {config.FILE} for {file} would be over the limit of 1 MiB")
    if re.search(r"[\ud800-\udfff]", result.text):
        raise WalletError(f"{file} has an escape that stands for half a character")
    return result


class _Table:
    """The table of one function. What cannot be one at all raises a WalletError."""

    def __init__(self, draft: Draft, template: Path, secrets: dict[str, _Secret]) -> None:
        self._draft, self._template, self._secrets = draft, template, secrets
        self._values: dict[str, Any] = {}
        self._remarks: dict[str, str] = {}

    def text(self) -> str:
        draft = self._draft
        if draft.refusal:
            raise WalletError(draft.refusal)
        if not re.fullmatch(config.NAME, draft.name):
            raise WalletError("a name is 1 to 64 of A-Z a-z 0-9 . _ -")
        self._code(self._runtime())
        self._limit("memory", MIN_MEMORY, _MAX_MEMORY, "MB")
        self._limit("timeout", MIN_TIMEOUT, MAX_TIMEOUT, "s")
        if problem := _problem(self._values):
            raise WalletError(problem)
        variables = self._variables()
        lines = [tomli_w.dumps({"functions": {draft.name: {}}}).rstrip()]
        for key, value in self._values.items():
            lines.append(tomli_w.dumps({key: value}).rstrip() + self._remarks.get(key, ""))
        lines.append('# network = ["api.example.com:443"]')
        if variables:
            lines += [f"\n{lines[0][:-1]}.env]", *variables]
        return "\n".join(lines) + "\n"

    def _runtime(self) -> runtimes.Runtime | None:
        if (name := self._draft.settings.get("runtime")) is None:
            return None
        if (runtime := _in_place_of(name)) is None:
            raise WalletError(
                f"Wallet has no runtime {name:.40}; a `bootstrap` program can bring its own"
            )
        if runtime != runtimes.PROVIDED and runtime.name != name.removesuffix(".x"):
            self._draft.notes.append(f"the runtime {name}, for which {runtime.name} stands in")
        return runtime

    def _code(self, runtime: runtimes.Runtime | None) -> None:
        draft, values, project = self._draft, self._values, self._template.parent
        path, handler = draft.settings.get("path", "."), draft.settings.get("handler")
        if "://" in path or path.endswith((".zip", ".jar")):
            raise WalletError("its code is an archive or in S3, and Wallet needs a folder")
        if not all(re.fullmatch(r"[^\0]{1,255}", each) for each in (path, handler or ".")):
            raise WalletError("its folder or its handler is not a path")
        if runtime == runtimes.PROVIDED and path == "." and handler:
            # Such projects build each of several programs, say bin/list, from a folder of its name.
            places = (f"{above}{Path(handler).name}" for above in ("", "cmd/", "functions/"))
            if sources := next(
                (each for each in places if any((project / each).glob("*.go"))), None
            ):
                path, draft.patterns = sources, []
        values["path"] = os.path.normpath(path.replace("\\", "/"))
        folder = inside(project, values["path"], ": move the template up, above all the code")
        if runtime == runtimes.PROVIDED:
            values |= {} if handler in (None, "bootstrap") else {"handler": handler}
            if not (folder / "bootstrap").is_file() and not any(folder.glob("*.go")):
                draft.notes.append(f"its build: {values['path']} needs a `bootstrap` for x86-64")
        elif handler is None:
            raise WalletError("it has no handler")
        else:
            values["handler"] = handler = handler.removeprefix("./")
            try:
                main = folder / handler_names.find(folder, handler)
                if main.suffix == ".py" and _lacks_boto3(folder, main):
                    draft.notes.append("boto3, which Lambda includes: add it to the requirements")
            except (WalletError, OSError) as error:
                draft.notes.append(
                    f"it cannot be built as it is: {error}".replace(str(folder), path)
                )
        if runtime:
            values["runtime"] = runtime.name
        if draft.is_arm:
            draft.notes.append("arm64: it runs on x86-64, so build its native code for that")
        if draft.has_snap_start and runtime == runtimes.PROVIDED:
            draft.notes.append(
                "SnapStart: all requests would share the bootstrap's seeds. If it renews them, "
                'set snapshot_safe = ["bootstrap"]'
            )
        if folder == project.resolve():
            # The template may hold credentials, and the tools' folders hold copies of all the code.
            draft.patterns += [f"!{name}" for name in (self._template.name, *_BUILT)]
        if draft.patterns:
            values["patterns"] = draft.patterns

    def _limit(self, key: str, least: int, most: int, unit: str) -> None:
        if (text := self._draft.settings.get(key)) is None:
            return
        text = text.strip().removesuffix(".0")
        if not re.fullmatch(r"[0-9]{1,6}", text) or not 0 < int(text) <= most:
            self._draft.notes.append(f"its {key} of {text!r:.20}, so Wallet's default holds")
            return
        value = max(int(text), least)
        self._values[key] = f"{value}M" if key == "memory" else value
        if value > int(text):
            self._remarks[key] = f"  # raised from {text} {unit}"
            self._draft.notes.append(
                f"its {key} of {text} {unit}, which is raised to {least} {unit}"
            )

    def _variables(self) -> list[str]:
        """The lines of the table `env`. The credentials among them become secrets."""
        lines, notes, secrets = [], self._draft.notes, []
        for name, value in self._draft.env.items():
            if problem := _problem({"env": {name: value if isinstance(value, str) else ""}}):
                notes.append(f"the variable {name:.64}: {problem}")
            elif _is_secret(name, value):
                if self._declare(
                    name, _Secret(getattr(value, "variable", None) or name, str(value))
                ):
                    secrets.append(name)
            elif isinstance(value, Unresolved):
                notes.append(f"the variable {name}, which depends on {value}")
                lines.append(f'# {name} = ""')
            else:
                lines.append(tomli_w.dumps({name: value}).rstrip())
        if secrets:
            self._values["secrets"] = secrets
            sources = listed(self._secrets[name].variable for name in secrets)
            notes.append(
                f"the values of {listed(secrets)}, which look like credentials. They are secrets "
                f"now: set {sources} in your environment when you run or deploy"
            )
        return lines

    def _declare(self, name: str, secret: _Secret) -> bool:
        try:
            check_secret_name(name, readable=True)
            if not re.fullmatch(VARIABLE, secret.variable):
                raise WalletError("its source is not the name of an environment variable")
            if self._secrets.get(name, secret) != secret:
                raise WalletError("another function has a secret of that name, with another value")
            if name not in self._secrets and len(self._secrets) == MAX_SECRETS:
                raise WalletError(f"an app has at most {MAX_SECRETS} secrets")
        except WalletError as error:
            self._draft.notes.append(f"the variable {name}, which looks like a credential: {error}")
            return False
        self._secrets[name] = secret
        return True


def _in_place_of(name: str) -> runtimes.Runtime | None:
    """The oldest runtime that is no older than Lambda's `name`, or else the newest."""
    if name == "go1.x" or name.partition(".")[0] == "provided":
        return runtimes.PROVIDED
    if not (found := re.fullmatch(r"(python|nodejs)(\d{1,3}(?:\.\d{1,3})?)?(\.x)?", name)):
        return None
    series = tuple(map(int, (found[2] or "0").split(".")))
    offered = [each for each in runtimes.OFFERED.values() if each.language == found[1]]
    return next((each for each in offered if each.series >= series), offered[-1])


def _lacks_boto3(folder: Path, main: Path) -> bool:
    """Whether the handler's file imports it, and no list of packages names it."""
    lists = (folder / name for name in requirements.FILES if (folder / name).is_file())
    imports = re.search(r"(?m)^ *(import|from) (\w+, *)*boto(3|core)\b", read_text(main, 16 << 20))
    return bool(imports) and not any(
        "boto3" in requirements.text(file, requirements.MAX_LOCK_SIZE) for file in lists
    )


def _is_secret(name: str, value: str | Unresolved) -> bool:
    if isinstance(value, str):
        return credentials.is_in(name, value)
    # What names a resource is no credential, as in `DB_SECRET: !Ref DbSecret`.
    is_named_so = credentials.is_named_so(name) or name.upper().endswith("_KEY")
    return value.is_secret or (is_named_so and not str(value).startswith("!Ref"))


def _problem(values: dict[str, Any]) -> str | None:
    """Why wallet.toml would refuse a function's table with those `values`."""
    try:
        config.Function.model_validate(values)
    except ValidationError as error:
        return error.errors()[0]["msg"].removeprefix("Value error, ")
    return None
