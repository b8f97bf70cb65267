"""Sizes of memory as options take them."""

import re

import click


def size(_context: click.Context, _option: click.Parameter, text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([MG])(?:i?B)?", text, re.IGNORECASE)
    if not match:
        raise click.BadParameter(f"{text!r} is not a size such as 4G or 2560M")
    return int(float(match[1]) * (1 << (30 if match[2] in "Gg" else 20)))
