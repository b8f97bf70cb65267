"""Reads a requirements.txt, admitting only what installs without running a package's code."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement

from wallet._errors import WalletError
from wallet._system.text import read_text

_MAX_NESTING = 8
_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[\s=]*(.*)")
_HASH = re.compile(r"\s+--hash[\s=]+(\w+:[0-9a-fA-F]+)")
_INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links", "--trusted-host")
_FLAGS = ("--pre", "--no-index", "--prefer-binary", "--require-hashes", "--only-binary")


@dataclass
class Requirements:
    """What a requirements file and those it includes ask for, as lines that pip reads."""

    file: Path | None = None
    wanted: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    # Where to look. These may hold passwords, so they go to pip and nowhere else.
    options: list[str] = field(default_factory=list)

    def parsed(self) -> list[Requirement]:
        """The wanted packages."""
        return [Requirement(_HASH.sub("", line)) for line in self.wanted]


def read_requirements(file: Path | None) -> Requirements:
    """The requirements in `file`; none if it is None."""
    requirements = Requirements(file)
    if file is not None:
        _read(file, requirements, requirements.wanted, _MAX_NESTING)
    return requirements


def _read(file: Path, into: Requirements, lines: list[str], nesting: int) -> None:
    for number, line in _logical_lines(read_text(file)):
        place = f"{file}, line {number}"
        option = _OPTION.fullmatch(line)
        if option is None:
            lines.append(_requirement(line, place))
        elif option[1] in ("-r", "--requirement", "-c", "--constraint"):
            if nesting == 0:
                raise WalletError(f"{place}: files include each other over {_MAX_NESTING} deep")
            target = lines if option[1] in ("-r", "--requirement") else into.constraints
            _read(file.parent / option[2], into, target, nesting - 1)
        elif option[1] in _INDEX_OPTIONS:
            value = option[2].strip("'\"")
            if option[1] in ("-f", "--find-links") and "://" not in value:
                value = (file.parent / value).absolute().as_uri()
            into.options.append(f"{option[1]} {value}")
        elif option[1] in _FLAGS:
            # Only wheels are taken anyway, and `--only-binary :none:` would undo that.
            into.options += [] if option[1] == "--only-binary" else [option[1]]
        else:
            raise WalletError(f"{place}: {option[1]} is not supported; zygotes take wheels only")


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that say something, without comments, and joined where they end in a backslash."""
    pending = ""
    for number, line in enumerate([*text.splitlines(), ""], 1):
        pending += re.sub(r"(^|\s)#.*", "", line)
        if pending.endswith("\\"):
            pending = pending[:-1]
        elif pending := " ".join(pending.split()):
            yield number, pending
            pending = ""


def _requirement(line: str, place: str) -> str:
    try:
        requirement = Requirement(_HASH.sub("", line))
    except InvalidRequirement as error:
        raise WalletError(
            f"{place}: {line!r} is not a requirement such as numpy or numpy==2.1.3. "
            "For a wheel of your own, add `--find-links FOLDER` and give its name"
        ) from error
    if requirement.url and not (
        urlsplit(requirement.url).scheme in ("https", "http", "file")
        and urlsplit(requirement.url).path.endswith(".whl")
    ):
        raise WalletError(f"{place}: the URL of {requirement.name} must be that of a wheel (.whl)")
    return " ".join([str(requirement), *(f"--hash={digest}" for digest in _HASH.findall(line))])
