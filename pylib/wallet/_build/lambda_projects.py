"""Recognises a project that was set up for AWS's tools, to tell its owner what to do."""

from pathlib import Path

from wallet._system.text import read_text

SAM_FILES = ("template.yaml", "template.yml", "template.json")
SERVERLESS_PROGRAMS = ("serverless.ts", "serverless.js", "serverless.mjs", "serverless.cjs")
SERVERLESS_FILES = ("serverless.yml", "serverless.yaml", "serverless.json", *SERVERLESS_PROGRAMS)
CONTAINER_FILES = ("Dockerfile", "Containerfile")
NO_CONTAINERS = (
    "Wallet does not run container images: name the code's `path` and `handler` in wallet.toml, "
    "and list the image's packages in requirements.txt, package.json or `debian`"
)
# What sets SAM's template apart from any other file of that name.
_MARKS = ("AWS::Serverless", "AWS::Lambda::Function")


def template(folder: Path) -> Path | None:
    """The template of SAM or of the Serverless Framework in `folder`, if it has one."""
    for file in (folder / name for name in (*SAM_FILES, *SERVERLESS_FILES)):
        if file.is_file() and (
            file.name in SERVERLESS_FILES or any(mark in read_text(file) for mark in _MARKS)
        ):
            return file
    return None


def is_container(folder: Path) -> bool:
    return any((folder / name).exists() for name in CONTAINER_FILES)


def advice(folder: Path) -> str:
    """For a `folder` in which no function was found."""
    if file := template(folder):
        return f"`wallet init` writes wallet.toml from its {file.name}"
    return NO_CONTAINERS if is_container(folder) else "`wallet init` writes one"
