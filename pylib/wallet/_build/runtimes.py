"""The runtimes that Wallet offers, and which of them a function gets."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from wallet._build import conda, version_files
from wallet._errors import WalletError
from wallet._system.progress import note

Language = Literal["python", "nodejs", "provided"]


@dataclass(frozen=True)
class Runtime:
    """A series of one language's releases. Without `package`, conda-forge has no part in it."""

    language: Language
    series: tuple[int, ...] = ()
    package: str | None = None

    @property
    def version(self) -> str:
        """Such as "3.13" or "24"."""
        return ".".join(map(str, self.series))

    @property
    def name(self) -> str:
        return self.language + self.version

    @property
    def key(self) -> str:
        """How its zygotes' keys start in a lock file, before a hyphen."""
        return "node18" if self == NODEJS_18 else self.name

    def resolve(self) -> tuple[conda.Package, ...]:
        """Today's packages of conda-forge for it."""
        return conda.resolve(self.package) if self.package else ()


PYTHON_3_11 = Runtime("python", (3, 11))
NODEJS_18 = Runtime("nodejs", (18,))  # only for the lock files that pin it
PROVIDED = Runtime("provided")
# A build's name tells CPython with the global lock from the other builds of a version.
OFFERED = {
    runtime.name: runtime
    for runtime in (
        PYTHON_3_11,
        Runtime("python", (3, 12), "python 3.12.* *_cpython"),
        Runtime("python", (3, 13), "python 3.13.* *_cp313"),
        Runtime("python", (3, 14), "python 3.14.* *_cp314"),
        Runtime("nodejs", (22,), "nodejs 22.*"),
        Runtime("nodejs", (24,), "nodejs 24.*"),
        PROVIDED,
    )
}
BY_KEY = {runtime.key: runtime for runtime in (*OFFERED.values(), NODEJS_18)}
DEFAULT_PYTHON = OFFERED["python3.13"]
DEFAULT_NODEJS = OFFERED["nodejs24"]
DEFAULTS = {"python": DEFAULT_PYTHON, "nodejs": DEFAULT_NODEJS, "provided": PROVIDED}


def named(name: str) -> Runtime:
    """The runtime of that `name`, which may be spelled as AWS Lambda does."""
    plain = re.sub(r"(?<=\d)\.x$|(?<=^provided)\.al2(023)?$", "", name)
    if plain in OFFERED:
        return OFFERED[plain]
    if other := re.fullmatch(r"(python|node)(?:js)? ?(\d{1,4}(?:\.\d{1,4})*)", plain.lower()):
        offered = _offered("python" if other[1] == "python" else "nodejs")
        series = tuple(map(int, other[2].split(".")))[: len(offered[0].series)]
        advice = f'The nearest is `runtime = "{_nearest(offered, series).name}"`'
    elif re.match(r"(go|java|dotnet|ruby|rust)", plain):
        advice = 'Any language runs from a `bootstrap` program, with `runtime = "provided"`'
    else:
        advice = "Name one of them"
    raise WalletError(f"Wallet has no runtime {name[:64]!r}, but {', '.join(OFFERED)}. {advice}")


def choose(
    language: Language,
    name: str | None,
    folders: Sequence[Path],
    pinned: Collection[Runtime] = (),
    debian: Sequence[str] = (),
) -> Runtime:
    """The runtime for a function in `language`, whose `runtime` in wallet.toml is `name`.

    Without one, it is a `pinned` one, or else the default if that fits the files in `folders`.
    Python modules among its `debian` packages need Debian's own Python.
    """
    modules = [each for each in debian if language == "python" and each.startswith("python3-")]
    if name is not None:
        if (runtime := named(name)).language != language:
            raise WalletError(f"{name} cannot run this function, whose handler is for {language}")
        if modules and runtime != PYTHON_3_11:
            note(f"{name} cannot import Debian's {modules[0]}, which is for {PYTHON_3_11.name}")
        return runtime
    kept = sorted((each for each in pinned if each.language == language), key=lambda r: r.series)
    preferred = kept[::-1] or [DEFAULTS[language], *_offered(language)[::-1]]
    fitting, unmet = [PYTHON_3_11] if modules else preferred, []
    for wish in version_files.read(language, folders):
        if allowed := [runtime for runtime in fitting if wish.allows(runtime.series)]:
            fitting = allowed
        else:
            unmet.append(wish)
    chosen = fitting[0]
    if unmet and not kept and (series := unmet[0].newest()):
        chosen = _nearest([each for each in _offered(language) if each in fitting], series)
    for wish in unmet:
        note(
            f"{wish.file} asks for {wish.text[:64]!r}, but the function gets {chosen.name}"
            + (", which the lock file pins" if chosen in kept else "")
            + ". To choose, set `runtime` in wallet.toml to one of "
            + ", ".join(runtime.name for runtime in _offered(language))
        )
    if kept and chosen not in kept:
        note(f"the lock file pins {kept[-1].name}, but the project now asks for {chosen.name}")
    return chosen


def _offered(language: Language) -> list[Runtime]:
    return [runtime for runtime in OFFERED.values() if runtime.language == language]


def _nearest(runtimes: Sequence[Runtime], series: tuple[int, ...]) -> Runtime:
    """The oldest of `runtimes` that is no older than `series`, or else the newest."""
    return next((runtime for runtime in runtimes if runtime.series >= series), runtimes[-1])
