"""Runs uv for a zygote's interpreter, in such a way that it can run no package's code.

uv's own --no-build exempts editable and first-party projects. So uv is given a stand-in for the
interpreter, which describes the real one and refuses all else.
"""

import ast
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import packaging
from packaging.tags import Tag, parse_tag
from uv import find_uv_bin

from wallet._build.cache import cached, content_key
from wallet._build.cpython import Interpreter
from wallet._build.requirements import Requirements
from wallet._errors import WalletError
from wallet._system.home import home
from wallet._system.tools import run as run_tool

REFUSAL = "Wallet runs no package's code"
BUILD_ADVICE = (
    "To build it in a sandbox, pass --build-from-source, or set `build_from_source = true` for "
    "the function in wallet.toml"
)
# Where the stand-in leaves a copy of the source that uv has asked it to build.
KEEP_SOURCE = "WALLET_KEEP_SOURCE"
_STAND_IN = f"""#!/bin/sh
case "$#:$4" in 4:*"from python.get_interpreter_info import main; main()") exec %s "$0" "$4";; esac
[ -z "${KEEP_SOURCE}" ] || cp -a . "${KEEP_SOURCE}"
echo "{REFUSAL}" >&2
exit 1
"""
_ANSWER = "import sys; sys.executable = sys._base_executable = sys.argv[1]; exec(sys.argv[2])"
_DESCRIBE = """
import json, sys
sys.path.append(sys.argv[1])
from packaging import markers, tags
print(json.dumps([markers.default_environment(), [str(tag) for tag in tags.sys_tags()]]))
"""
# These of uv's variables say where packages are and how to get them. Others steer its commands.
_INDEXES = re.compile(r"UV_((DEFAULT_|EXTRA_)?INDEX(_URL)?|FIND_LINKS)")
_OBEYED = re.compile(
    rf"{_INDEXES.pattern}|UV_(INDEX_\w+|HTTP_\w+|CONCURRENT_\w+|CONFIG_FILE|CREDENTIALS_DIR"
    r"|EXCLUDE_NEWER|INSECURE_HOST|KEYRING_PROVIDER|NO_CONFIG|OFFLINE|PRERELEASE|RESOLUTION"
    r"|SKIP_WHEEL_FILENAME_CHECK|SYSTEM_CERTS|TLS_CA_STORE|TORCH_BACKEND)"
)
_PIP_SECTIONS = ("global", "install", "download", ":env:")
_PIP_VARIABLES = {
    "cert": ["SSL_CERT_FILE"],
    "client-cert": ["SSL_CLIENT_CERT"],
    "proxy": ["HTTP_PROXY", "HTTPS_PROXY"],
    "timeout": ["UV_HTTP_TIMEOUT"],
    "default-timeout": ["UV_HTTP_TIMEOUT"],
}
_PASSWORD = re.compile(r"(?<=://)[^/\s]*@")


class Failure(WalletError):
    """uv has failed, and this is what it said."""

    @property
    def gist(self) -> str:
        """Its error and the causes, in one line."""
        text = str(self)[max(0, str(self).find("error: ")) :].partition("\nhint: ")[0]
        text = re.sub(r"^error: |(?<=\n) *cause: ", "", text.replace("\n  cause:", ":\n  cause:"))
        return " ".join(text.split())[:1000]


@dataclass(frozen=True)
class Target:
    """An interpreter as packages see it: the values of markers, and its tags from best to worst."""

    stand_in: Path
    markers: dict[str, str]
    tags: list[Tag]

    @property
    def runtime(self) -> str:
        return f"python{self.markers['python_version']}"


def target(python: Interpreter) -> Target:
    """What uv and the choice of wheels need to know of `python`."""
    script = _STAND_IN % shlex.join(map(str, python.command("-c", _ANSWER)))

    def describe(folder: Path) -> None:
        (folder / "python").write_text(script)
        (folder / "python").chmod(0o755)
        (folder / "packaging").symlink_to(Path(packaging.__file__).parent)
        (folder / "facts").write_text(run_tool(*python.command("-c", _DESCRIBE, folder)))

    folder = cached("uv-python", content_key(os.fsencode(script), packaging.__version__), describe)
    markers, tags = json.loads((folder / "facts").read_text())
    return Target(
        folder.absolute() / "python", markers, [each for tag in tags for each in parse_tag(tag)]
    )


def run(
    python: Interpreter,
    arguments: Sequence[str | Path],
    folder: Path | None,
    env: Mapping[str, str] | None = None,
    *,
    indexes: bool = True,
) -> str:
    """What uv prints in `folder`, whose configuration it obeys. Without `indexes` it knows none."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("UV_") or _OBEYED.fullmatch(name)
        if indexes or not _INDEXES.fullmatch(name)
    }
    stand_in = target(python).stand_in
    command = [find_uv_bin(), *arguments, "--python", stand_in]
    command += ["--no-python-downloads", "--no-build-isolation", "--color=never", "--no-progress"]
    done = subprocess.run(
        [*command, "--cache-dir", home("cache", "uv").absolute()],
        cwd=folder or stand_in.parent,
        env={**inherited, KEEP_SOURCE: "", "UV_NO_WRAP": "1", **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode != 0:
        raise Failure(_PASSWORD.sub("", done.stderr))
    return done.stdout


def pip(
    python: Interpreter,
    arguments: Sequence[str | Path],
    lines: Sequence[str],
    requirements: Requirements,
    env: Mapping[str, str] | None = None,
) -> str:
    """Run `uv pip`, with a last argument that is a requirements file of `lines`.

    It looks for packages where pip would for `requirements`, unless uv's own settings differ.
    """
    settings = _pip_settings(frozenset(i for i in os.environ.items() if _steers_pip(i[0])))
    variables = {name: settings[key] for key in settings for name in _PIP_VARIABLES.get(key, [])}
    options = [*_pip_options(settings, requirements), *requirements.options]

    def values(name: str) -> list[str]:
        return [value for option, value in options if option == name]

    if values("--pre"):
        variables["UV_PRERELEASE"] = "allow"
    if values("--extra-index-url") and "UV_INDEX_STRATEGY" not in os.environ:
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # as pip, whose option this is
    if settings.get("keyring-provider") in ("import", "subprocess"):
        variables["UV_KEYRING_PROVIDER"] = "subprocess"
    hosts = [f"--allow-insecure-host={host}" for host in values("--trusted-host")]
    # In a file, since all users of a machine can read a command line.
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".txt") as file:
        places = ("--index-url", "--extra-index-url", "--find-links", "--no-index", "--constraint")
        file.writelines(f"{option} {value}\n" for option, value in options if option in places)
        file.writelines(f"{line}\n" for line in lines)
        file.flush()
        command = ["pip", arguments[0], *hosts, *arguments[1:], file.name]
        return run(python, command, requirements.folder, variables | dict(env or {}))


def _pip_options(settings: Mapping[str, str], requirements: Requirements) -> list[tuple[str, str]]:
    """pip's `settings` as options of a requirements file, less those that the user's overrides."""
    own = {option for option, _ in requirements.options}
    flags = [f"--{key}" for key in ("no-index", "pre") if _is_true(settings.get(key, ""))]
    keys = ["trusted-host"]
    if not own & {"--index-url", "--no-index"} and "--no-index" not in flags:
        keys += ["index-url", "extra-index-url"]
    options = [(f"--{key}", value) for key in keys for value in settings.get(key, "").split()]
    for key in ("find-links", "constraint"):
        for place in settings.get(key, "").split():
            path = Path(place).expanduser().absolute()
            # pip passes over a folder that is not there, and uv does not.
            if "://" in place or path.exists():
                options.append((f"--{key}", place if "://" in place else path.as_uri()))
    return [*options, *((flag, "") for flag in flags)]


def _is_true(setting: str) -> bool:
    return setting.lower() in ("1", "on", "t", "true", "y", "yes")


def _steers_pip(variable: str) -> bool:
    return variable.startswith(("PIP_", "XDG_CONFIG_")) or variable == "HOME"


@cache
def _pip_settings(_environment: object) -> dict[str, str]:
    """This machine's configuration of pip, which uv does not read."""
    listing = run_tool(sys.executable, "-P", "-m", "pip", "config", "list")
    found = re.findall(r"^([^.\s]+)\.([\w-]+)=(['\"].*)$", listing, re.MULTILINE)
    return {
        key: ast.literal_eval(value)
        for wanted in _PIP_SECTIONS
        for section, key, value in found
        if section == wanted
    }
