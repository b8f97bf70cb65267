"""Reads wallet.toml. A mistake in it is reported with its line and key."""

import difflib
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
)

from wallet._artifacts.built import Declared
from wallet._artifacts.secrets import MAX_SECRETS
from wallet._attestation import Tcb
from wallet._attestation.platform import CHIP_ID, MAX_CHIPS, MAX_MONITORS, WAIVERS
from wallet._build.chains import Stages, flatten
from wallet._build.lambda_projects import NO_CONTAINERS
from wallet._build.patterns import check_glob
from wallet._build.toml_file import Key, TomlFile
from wallet._errors import WalletError
from wallet._formats import environment, values
from wallet._formats.chain import MAX_CHAINS, MAX_INPUTS, Chain
from wallet._formats.messages import IO_FUNCTION
from wallet._formats.network import check_pattern
from wallet._formats.policy import (
    MAX_BODY,
    MAX_FUNCTIONS,
    MAX_PATTERNS,
    MAX_PROCESSES,
    MAX_TIMEOUT,
    Access,
    AppLimits,
    check_chains,
)
from wallet._formats.secrets import SENDING, check_operation, destination
from wallet._formats.variables import NAME as VARIABLE
from wallet._formats.variables import check_secret_name

FILE = "wallet.toml"
VERSION = 1
NAME = r"[A-Za-z0-9._-]{1,64}"


def _spelled(pattern: str, description: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text[:100]!r} is not {description}")
        return text

    return AfterValidator(check)


def _size(least: str, most: str) -> PlainValidator:
    def parse(text: object) -> int:
        match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([KMG])(?:I?B)?", str(text).upper())
        if not match:
            raise ValueError(
                f'{text!r:.100} is not a size with a unit, such as "64K", "256M" or "2G"'
            )
        return int(float(match[1]) * 1024 ** (1 + "KMG".index(match[2])))

    def check(text: object) -> int:
        if not parse(least) <= parse(text) <= parse(most):
            raise ValueError(f"{text} is not from {least} to {most}")
        return parse(text)

    return PlainValidator(check)


def _checked(check: Callable[[str], str | None]) -> AfterValidator:
    """`check` raises a WalletError, or may give a text to use instead."""

    def validate(text: str) -> str:
        try:
            return check(text) or text
        except WalletError as error:
            raise ValueError(str(error)) from error

    return AfterValidator(validate)


def _free_name(name: str) -> None:
    if name == IO_FUNCTION:
        raise WalletError("that name is the I/O trustlet's")


def _tcb(levels: object) -> Tcb:
    if isinstance(levels, dict):
        levels = ",".join(f"{name}={level!r}" for name, level in levels.items())
    return Tcb.parse(str(levels)) if levels != "" else Tcb()


def _waiver(text: str) -> str:
    known = {name.lower(): name for name in WAIVERS}
    if not (name := known.get(text.lower().removeprefix("amd-"))):
        raise WalletError(f"{text!r:.100} is none of {', '.join(WAIVERS)}")
    return name


def _warmup(event: object) -> object:
    try:
        json.dumps(event, allow_nan=False)
    except (TypeError, ValueError):
        raise ValueError("an event holds no date, time, nan or inf") from None
    try:
        values.encode(event, "event")
    except WalletError as error:
        raise ValueError(str(error)) from error
    return event


def _stages(stages: object) -> object:
    if not isinstance(stages, list) or not stages:
        raise ValueError('it should be a list of stages, such as ["a", ["b", "c"], "d"]')
    for stage in stages:
        if isinstance(stage, list) and not 2 <= len(stage) <= MAX_INPUTS:
            raise ValueError(f"a fan-out has from 2 to {MAX_INPUTS} branches, not {len(stage)}")
        for name in stage if isinstance(stage, list) else [stage]:
            if isinstance(name, list):
                raise ValueError("a branch is one name; for a sequence, name another chain")
            if not isinstance(name, str) or not re.fullmatch(NAME, name):
                raise ValueError(f"{name!r:.100} is not the name of one function or chain")
    return stages


_Name = Annotated[str, _spelled(NAME, "1 to 64 of A-Z a-z 0-9 . _ -"), _checked(_free_name)]
_Variable = Annotated[str, _spelled(VARIABLE, "an environment variable's name")]
_SecretName = Annotated[_Variable, _checked(check_secret_name)]
_Environment = dict[
    Annotated[
        str,
        _spelled(r"[A-Za-z_][A-Za-z0-9_.-]{0,255}", "an environment variable's name"),
        _checked(environment.check_name),
    ],
    Annotated[str, PlainValidator(environment.as_text)],
]
_Header = Annotated[str, _spelled(r"[A-Za-z0-9_-]{1,64}", "a header's name"), _checked(str.lower)]
_Handler = Annotated[
    str,
    _spelled(r"[^\s\0]{1,256}", 'the name of a handler, such as "function.handler"'),
    _checked(lambda name: name.removeprefix("./")),
]
_Path = Annotated[str, _spelled(r"[^\0]{1,1024}", "a path")]
_Place = Annotated[
    str,
    _spelled(r"(?!\.?/)[^\0:]{1,256}(?<!/)(:[1-9][0-9]{0,8})?", 'a place such as "function.py:3"'),
]
_Module = Annotated[str, _spelled(r"@?\w[\w.:/-]*", "the name of a module")]
_Package = Annotated[str, _spelled(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+]", "a Debian package's name")]
_Digest = Annotated[str, _spelled(r"[0-9a-fA-F]{96}", "96 hex digits, as `wallet measure` prints")]
_Chip = Annotated[
    str, _spelled(r"[0-9a-fA-F]{128}|[0-9a-fA-F]{16}", "a chip's id: 128 hex digits, or Turin's 16")
]
_Destination = Annotated[str, _checked(check_pattern)]
_Body = Annotated[int, _size("1K", f"{MAX_BODY >> 20}M")]
_ANY_CASE = BeforeValidator(lambda name: name.capitalize() if isinstance(name, str) else name)
_Processes = Annotated[int, Field(ge=1, le=MAX_PROCESSES)]


class _Table(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, hide_input_in_errors=True)


class Function(_Table):
    """A table [functions.NAME]. Sizes are in bytes, the timeout in seconds."""

    path: _Path = "."
    handler: _Handler | None = None
    runtime: str | None = None
    libos: Literal["wallet", "gramine"] = "wallet"
    gramine: dict[str, Any] = {}
    env: _Environment = Field(default={}, repr=False)
    requirements: _Path | None = None
    build_from_source: bool = False
    debian: list[_Package] = []
    preload: list[_Module] | None = None
    include: list[str] = []
    exclude: list[str] = []
    patterns: Annotated[list[Annotated[_Path, _checked(check_glob)]], Field(max_length=256)] = []
    network: Annotated[list[_Destination], Field(max_length=MAX_PATTERNS)] = []
    storage: bool = False
    secrets: list[_Variable] = []
    secret_input: bool = False
    entry: bool = True
    memory: Annotated[int, _size("16M", "256G")] = 1 << 30
    timeout: Annotated[float, Field(ge=0.001, le=MAX_TIMEOUT)] = 300
    max_request: _Body = MAX_BODY
    max_reply: _Body = MAX_BODY
    max_object: _Body = MAX_BODY
    processes: _Processes = MAX_PROCESSES
    keep_state: bool = False
    snapshot_safe: Annotated[list[_Place], Field(max_length=256)] = []
    # An event. TOML has no null, so None stands for no warm-up.
    warmup: Annotated[Any, AfterValidator(_warmup)] = None

    @property
    def secret_names(self) -> tuple[str, ...] | None:
        """Those that it has handles of, or None if it needs no I/O trustlet."""
        return tuple(sorted(set(self.secrets))) if self.secrets or self.secret_input else None


class _Secret(_Table):
    """A table [secrets.NAME]."""

    env: _Variable | None = None
    file: _Path | None = None
    readable: bool = False
    hosts: Annotated[
        list[Annotated[str, _checked(destination)]], Field(max_length=MAX_PATTERNS)
    ] = []
    operations: Annotated[list[Annotated[str, _checked(check_operation)]], Field(min_length=1)] = [
        "header"
    ]
    headers: Annotated[list[_Header], Field(min_length=1, max_length=16)] = []


class _Tls(_Table):
    """The table [tls]."""

    roots: Annotated[list[_Path], Field(max_length=16)] = []


class _Limits(_Table):
    """The table [limits]. A key that functions have too is their ceiling."""

    memory: Annotated[int, _size("16M", "4096G")] = AppLimits.memory
    requests: Annotated[int, Field(ge=1, le=1 << 16)] = AppLimits.requests
    max_request: _Body = MAX_BODY
    max_reply: _Body = MAX_BODY
    max_object: _Body = MAX_BODY
    processes: _Processes = MAX_PROCESSES


class _Chain(_Table):
    """A table [chains.NAME]."""

    stages: Annotated[Stages, PlainValidator(_stages)]
    entry: bool = True


class PlatformTable(_Table):
    """The table [platform]: where the app may run."""

    # An empty list must not pass for an absent one, which stands for the local firmware.
    monitors: Annotated[list[_Digest], Field(min_length=1, max_length=MAX_MONITORS)] = []
    min_tcb: Annotated[Tcb, PlainValidator(_tcb)] = Tcb()
    product: Annotated[Literal["Milan", "Genoa", "Turin"] | None, _ANY_CASE] = None
    chips: Annotated[list[_Chip], Field(min_length=1, max_length=MAX_CHIPS)] = []
    waive: list[Annotated[str, _checked(_waiver)]] = []

    @property
    def measurements(self) -> tuple[bytes, ...]:
        return tuple(map(bytes.fromhex, self.monitors))

    @property
    def chip_ids(self) -> tuple[bytes, ...]:
        return tuple(bytes.fromhex(chip).ljust(CHIP_ID, b"\0") for chip in self.chips)

    @property
    def waivers(self) -> tuple[str, ...]:
        return tuple(name for name in WAIVERS if name in self.waive)


class _Document(_Table):
    version: int
    public: bool = False
    logs: Literal["nobody", "provider", "caller"] = "nobody"
    share_zygote: bool = False
    env: _Environment = {}
    platform: PlatformTable = PlatformTable()
    functions: Annotated[dict[_Name, Function], Field(min_length=1, max_length=MAX_FUNCTIONS)]
    chains: Annotated[dict[_Name, _Chain], Field(max_length=MAX_CHAINS)] = {}
    limits: _Limits = _Limits()
    secrets: Annotated[dict[_SecretName, _Secret], Field(max_length=MAX_SECRETS)] = {}
    tls: _Tls = _Tls()


_TABLES: dict[str, type[_Table]] = {
    "platform": PlatformTable,
    "functions": Function,
    "chains": _Chain,
    "limits": _Limits,
    "secrets": _Secret,
    "tls": _Tls,
}


class Config(TomlFile):
    """The checked contents of the wallet.toml `file`."""

    def __init__(self, file: Path) -> None:
        super().__init__(file)
        if type(version := self.tables.get("version")) is int and version != VERSION:
            raise self.mistake(
                ["version"], f"this Wallet reads version {VERSION}, not {version!r:.100}"
            )
        try:
            document = _Document.model_validate(self.tables)
        except ValidationError as error:
            # A misspelt key also makes the right one missing, and is the more useful to name.
            first = min(error.errors(), key=lambda each: each["type"] == "missing")
            key = [part for part in first["loc"] if part != "[key]"]
            raise self.mistake(key, _problem(key, first["type"], first["msg"])) from error
        self.platform = document.platform
        self.access = Access(document.public, document.logs, document.share_zygote)
        self.limits = AppLimits(document.limits.memory, document.limits.requests)
        self.secrets = {name: self._declared(name, each) for name, each in document.secrets.items()}
        self.roots = document.tls.roots
        self.functions = {
            name: self._reaching(name, self._limited(name, function, document.limits))
            for name, function in document.functions.items()
        }
        # The secrets whose values each function gets. Its `secrets` keep the others.
        self.readable: dict[str, tuple[str, ...]] = {}
        for name in self.functions:
            self._settle_variables(name, document.env)
        self.chains = self._flat(document.chains)
        has_io = any(function.secret_names is not None for function in self.functions.values())
        if has_io and len(self.functions) == MAX_FUNCTIONS:
            problem = f"the I/O trustlet counts as one of an app's {MAX_FUNCTIONS} functions"
            raise self.mistake(["functions"], problem)
        if self.roots and not has_io:
            raise self.mistake(["tls", "roots"], "only a function with secrets uses these")

    def _declared(self, name: str, table: _Secret) -> Declared:
        if table.env and table.file:
            raise self.mistake(["secrets", name, "file"], "give env or file, not both")
        if table.readable:
            return self._readable(name, table)
        if not table.hosts and not set(SENDING).isdisjoint(table.operations):
            problem = 'list the hosts that it may be sent to, such as ["api.example.com"]'
            raise self.mistake(["secrets", name, "hosts"], problem)
        if table.headers and "header" not in table.operations:
            raise self.mistake(["secrets", name, "headers"], 'they need the operation "header"')
        rules = tuple(table.hosts), tuple(table.operations), tuple(table.headers)
        return Declared(name, table.env or name, table.file, *rules)

    def _readable(self, name: str, table: _Secret) -> Declared:
        for key in sorted(table.model_fields_set & {"operations", "headers"}):
            problem = "a function can do anything with a secret that it reads, so leave this out"
            raise self.mistake(["secrets", name, key], problem)
        try:
            check_secret_name(name, readable=True)
        except WalletError as error:
            raise self.mistake(["secrets", name], str(error)) from error
        return Declared(name, table.env or name, table.file, tuple(table.hosts), (), (), True)

    def _settle_variables(self, name: str, common: dict[str, str]) -> None:
        function, key = self.functions[name], ["functions", name, "env"]
        variables = common | function.env
        for secret in sorted(variables.keys() & function.secrets):
            place = key if secret in function.env else ["env"]
            raise self.mistake([*place, secret], f"{name} has a secret of that name too")
        try:
            environment.check_size(variables)
        except WalletError as error:
            raise self.mistake(key if function.env else ["env"], str(error)) from error
        read = {secret for secret in function.secrets if self.secrets[secret].readable}
        self.readable[name] = tuple(sorted(read))
        handles = [secret for secret in function.secrets if secret not in read]
        self.functions[name] = function.model_copy(update={"env": variables, "secrets": handles})

    def _reaching(self, name: str, function: Function) -> Function:
        """`function` with the hosts of its secrets in its network."""
        key, network = ["functions", name, "secrets"], dict.fromkeys(function.network)
        for secret in function.secrets:
            if secret not in self.secrets:
                raise self.mistake(key, f"the file has no table [secrets.{secret}]")
            network |= dict.fromkeys(self.secrets[secret].hosts)
        if len(network) > MAX_PATTERNS:
            raise self.mistake(key, f"with their hosts, it would reach over {MAX_PATTERNS}")
        return function.model_copy(update={"network": list(network)})

    def _limited(self, name: str, function: Function, limits: _Limits) -> Function:
        """`function` with the app's `limits` for those that it does not set."""
        defaults = {}
        for key in ("memory", "max_request", "max_reply", "max_object", "processes"):
            own, ceiling = getattr(function, key), getattr(limits, key)
            if key not in function.model_fields_set:
                # The app's memory is for all functions together, so it is no default for one.
                defaults[key] = min(own, ceiling) if key == "memory" else ceiling
            elif own > ceiling:
                problem = f"it is over the app's limit; raise {key} in the table [limits]"
                raise self.mistake(["functions", name, key], problem)
        return function.model_copy(update=defaults)

    def _flat(self, tables: dict[str, _Chain]) -> tuple[Chain, ...]:
        def blame(name: str, problem: str) -> WalletError:
            return self.mistake(["chains", name, "stages"], problem)

        nested = {name: table.stages for name, table in tables.items()}
        keeps_state = {name: function.keep_state for name, function in self.functions.items()}
        chains: list[Chain] = []
        for name, table in tables.items():
            chains.append(Chain(name, flatten(name, nested, self.functions, blame), table.entry))
            try:
                check_chains(chains, keeps_state)
            except WalletError as error:
                raise self.mistake(["chains", name], str(error)) from error
        return tuple(chains)


def _problem(key: Key, kind: str, message: str) -> str:
    if kind == "extra_forbidden" and key[0] == "secrets" and key[-1] == "value":
        return "a value does not belong in this file: name its env or file"
    if kind == "model_type" and key[0] == "secrets":
        return 'a secret is a table such as [secrets.API_KEY] with hosts = ["api.example.com"]'
    if kind == "extra_forbidden" and key[-1] in ("environment", "variables", "Environment"):
        return "unknown key; did you mean env?"
    if kind == "extra_forbidden" and key[-1] in ("public", "logs", "share_zygote"):
        return "this is for the whole app, so it belongs above the first table"
    if kind == "extra_forbidden" and re.match(r"(?i)image|docker|container", str(key[-1])):
        return NO_CONTAINERS
    if kind == "extra_forbidden" and re.search(r"(?i)stream|invoke_?mode", str(key[-1])):
        return "Wallet has no streamed replies: a caller gets each reply whole"
    if kind == "extra_forbidden":
        table = _Document if len(key) == 1 else _TABLES[str(key[0])]
        if close := difflib.get_close_matches(str(key[-1]).lower(), table.model_fields, 1):
            return f"unknown key; did you mean {close[0]}?"
        return f"unknown key; the keys here are {', '.join(table.model_fields)}"
    if list(key) == ["version"]:
        return f"the file must start with `version = {VERSION}`, a number without quotes"
    if list(key) == ["functions"] or (kind == "model_type" and key[0] == "functions"):
        return f"the file needs 1 to {MAX_FUNCTIONS} tables such as [functions.hello]"
    if list(key) == ["chains"] or (kind == "model_type" and key[0] == "chains"):
        return (
            f'chains are up to {MAX_CHAINS} tables such as [chains.both] with stages = ["a", "b"]'
        )
    if kind == "missing":
        return "it is missing"
    if kind == "model_type":
        return "it should be a table"
    return re.sub(r"^(Input|List) ", "it ", message.removeprefix("Value error, "))
