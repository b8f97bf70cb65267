"""Chooses the wheels of a Python zygote: the function's, and those that the bootstrap needs."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from wallet._build import resolver, uv, wheels
from wallet._build.cpython import Interpreter
from wallet._build.requirements import Requirements
from wallet._build.resolver import File, NoWheel, Release
from wallet._build.wheels import Wheel
from wallet._system.progress import note, step

CBOR = "cbor2>=6,<7"
CRYPTOGRAPHY = "cryptography>=42"  # for `storage` and `nosql`
_DOWNLOADS = 4
_NAMES_SHOWN = 8

# Builds a release from that source archive. Gives the pin and the file of its wheel.
Build = Callable[[Release, File], tuple[Wheel, Path]]


def resolve(
    python: Interpreter, requirements: Requirements, build: Build | None = None
) -> list[Wheel]:
    """Today's wheels for `requirements` and all that they depend on, which are then cached."""
    if not (requirements.wanted or requirements.settings or requirements.projects):
        return []
    names = sorted(requirements.names)
    what = ", ".join(names) if 0 < len(names) <= _NAMES_SHOWN else requirements.file
    built: dict[str, Wheel] = {}
    with step(f"resolving {what or 'the packages'}"), tempfile.TemporaryDirectory() as shelf:
        # What a release depends on may be known only once it is built, so uv must then look again.
        while True:
            extra = [("--find-links", Path(shelf).as_uri())] if built else []
            try:
                asked = replace(requirements, options=[*requirements.options, *extra])
                found = resolver.releases(python, asked)
                files = [_choose(python, asked, each) for each in found if str(each) not in built]
                resolver.note_passed_over(python, asked, found)
                break
            except NoWheel as missing:
                release = missing.release
                source = release.source and _allowed(requirements, release).source
                if not (build and source and source.sha256) or str(release) in built:
                    raise resolver.refusal(python, requirements, missing) from None
                built[str(release)], file = build(release, source)
                shutil.copy(file, shelf)
    with ThreadPoolExecutor(_DOWNLOADS) as pool:
        chosen = list(pool.map(lambda file: _keep(python, requirements, file), files))
    return chosen + [built[str(release)] for release in found if str(release) in built]


def for_bootstrap(python: Interpreter, chosen: Sequence[Wheel], *, storage: bool) -> list[Wheel]:
    """What the bootstrap needs beside a function's `chosen` wheels, which it shares if they fit."""
    theirs = {wheel.name: wheel for wheel in chosen}
    added = []
    for line in (CBOR, CRYPTOGRAPHY) if storage else (CBOR,):
        needed = Requirement(line)
        if needed.name in theirs and theirs[needed.name].version in needed.specifier:
            continue
        own = resolve(python, Requirements(wanted=[line]))
        if all(theirs.get(wheel.name, wheel) == wheel for wheel in own):
            added += [wheel for wheel in own if wheel.name not in theirs]
        else:
            added += [replace(wheel, private=True) for wheel in own]
    return added


def _choose(python: Interpreter, requirements: Requirements, release: Release) -> File:
    tags = uv.target(python).tags
    if not release.wheel(tags):
        raise NoWheel(release)
    allowed = _allowed(requirements, release)
    if not (file := allowed.wheel(tags)):
        if allowed.source:
            raise NoWheel(allowed)
        raise requirements.blame(f"the wheel of {release} does not have the pinned hash")
    if not file.sha256:
        raise requirements.blame(f"no SHA-256 is known for {file.name}, so it cannot be pinned")
    return file


def _allowed(requirements: Requirements, release: Release) -> Release:
    """The files of `release` that the requirements' --hash options do not rule out."""
    if not (hashes := requirements.hashes):
        return release
    if release.name not in hashes:
        # `uv export` gives none for a file that it names by its path.
        if all(file.url.startswith("file:") for file in release.files):
            return release
        raise requirements.blame(f"{release} has no --hash, although other packages have")
    digests = hashes[release.name]
    files = tuple(file for file in release.files if f"sha256:{file.sha256}" in digests)
    if files:
        return replace(release, files=files)
    if all(digest.startswith("sha256:") for digest in digests):
        raise requirements.blame(f"the download of {release.name} does not have the pinned hash")
    return replace(release, files=tuple(file for file in release.files if file.tags))


def _keep(python: Interpreter, requirements: Requirements, file: File) -> Wheel:
    """Put a wheel into the cache."""
    wheel = Wheel(file.name, file.sha256)
    digests = requirements.hashes.get(wheel.name, set())
    if digests and f"sha256:{file.sha256}" not in digests:  # they are of another algorithm
        with tempfile.TemporaryDirectory() as scratch:
            wheels.put(python, wheel.name, file, Path(scratch), requirements, digests)
    if file.url.startswith("file:") and requirements.file:
        note(f"{file.name} is a file on this machine, and goes into the zygote, which is public")
    wheels.unpacked(python, wheel, lambda: file.url, requirements)
    return wheel
