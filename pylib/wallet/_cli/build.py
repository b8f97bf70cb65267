"""`wallet init` and `wallet build`: an app's sources, and what they become."""

import os
import re
from pathlib import Path

import click

from wallet._artifacts import prebuilt
from wallet._artifacts.built import BuiltApp, BuiltFunction, Declared
from wallet._artifacts.secrets import with_values
from wallet._attestation import floor
from wallet._build import config, lambda_projects, migration, provided_program, requirements
from wallet._build.function import UNSURPRISING
from wallet._build.project import main_file
from wallet._errors import WalletError
from wallet._formats.messages import IO_FUNCTION
from wallet._node import registry as registries
from wallet._provider import builder
from wallet._system import files
from wallet._system.progress import note

registry_option = click.option(
    "--registry", metavar="FOLDER", help="Also publish the zygotes here, for nodes to pull."
)
source_option = click.option(
    "--build-from-source", is_flag=True, help="Build Python packages without a wheel, in a sandbox."
)
_OMISSIONS_SHOWN = 10
_FUNCTION = '''\
def handler(event):
    """Takes and returns dicts, lists, strings, bytes, numbers, booleans and None."""
    return {"greeting": f"Hello, {event.get('name', 'world')}!"}
'''
_REQUIREMENTS = "# Wheels for the zygote, one a line, such as: numpy==2.1.3\n"
_CONFIG = """\
version = 1

# Only callers with a credential from `wallet caller add` get in. true lets in anyone, the host too.
public = false
# Who reads what functions print, and why they fail: "nobody", "provider" or "caller". Logs can hold
# a caller's data, which you should not see, and your source, which a caller should not. Callers see
# this choice in the app file. `wallet run` shows you everything, whatever it is.
logs = "nobody"
# share_zygote = false          # true starts sooner, but shares a stack canary with other apps

# One table for each function. The lines that are commented out show defaults or examples.
[functions.{name}]
path = "."                      # a folder, or one .py or .js file
handler = "{module}.handler"    # MODULE.FUNCTION
# runtime = "python3.13"        # by default what the project asks for, or else a current one
# libos = "wallet"              # or "gramine"
# gramine = {{}}                  # more settings for Gramine's manifest
# env = {{ STAGE = "prod" }}      # environment variables, as secret as the code
# requirements = "requirements.txt"   # or a package.json; by default the function's own
# build_from_source = false     # whether packages without a wheel are built, in a sandbox
# debian = ["libgomp1"]         # Debian packages for the zygote
# preload = ["numpy"]           # what the zygote imports; by default the requirements
# exclude = ["tests", "*.md"]   # files to leave out, besides keys, .env files and caches
# include = ["signing.key"]     # files to pack although they look like those
# patterns = ["!data/**", "data/*.csv"]   # globs that, in order, leave files out and take them back
# network = ["api.example.com:443"]   # where it may connect; by default nowhere
# storage = true                # for `storage` and `nosql`; by default false
# entry = true                  # whether users may call it
# memory = "1G"
# timeout = 300                 # seconds
# max_request = "256M"
# max_reply = "256M"
# max_object = "256M"           # what it may hand to the next stage of a chain
# processes = 64
# secrets = []                  # names of tables such as [secrets.API_KEY]: see docs/secrets.md
# secret_input = false          # whether it takes secrets from its callers, if it has none itself
# keep_state = false            # whether globals last between the calls of one channel
# warmup = {{ name = "Ada" }}     # an event to serve once, before the snapshot is taken
# snapshot_safe = ["model.py:7"]      # lines whose randomness all requests may share

# A chain is called like a function. An inner list is a fan-out.
# [chains.twice]
# stages = ["{stage}", "{stage}"]

# For the whole app, on each monitor. processes and max_* can be set here for all functions.
# [limits]
# memory = "16G"
# requests = 256                # in progress at once

# Where the app may run. Its keys go to no other monitor.
[platform]
# What `wallet measure` prints for each build of the firmware that you trust; by default, for the
# one on this machine. An entry serves any number of vCPUs. Never take one from a node or its
# report: that launch may be one that the host controls. List two during an upgrade.
# monitors = ["96 hex digits"]
# A node's processor must have AMD's fixes up to {floor}, and be no Milan: see docs/attestation.md.
# product = "Genoa"             # Milan, Genoa or Turin; by default any
# min_tcb = {{ snp = {snp} }}        # Genoa's floor; only a higher level changes anything
# chips = ["128 hex digits"]    # the ids of the only chips to accept; by default any
# waive = []                    # the published breaks that you accept, by name
"""


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default=".")
@click.option("--function", "name", default="hello", show_default=True, help="Its name.")
@click.option("--plain", is_flag=True, help="Pay no heed to a template or a Dockerfile.")
def init(folder: Path, name: str, plain: bool) -> None:
    """Write a commented wallet.toml into FOLDER, and a first function if it has none.

    In a SAM or Serverless Framework project, write it from the template, and list what could not
    be carried over.
    """
    if not re.fullmatch(config.NAME, name):
        raise click.BadParameter("use 1 to 64 of A-Z a-z 0-9 . _ -", param_hint="--function")
    if os.path.lexists(folder / config.FILE):
        raise WalletError(f"{folder / config.FILE} exists already")
    if not plain and (template := lambda_projects.template(folder)):
        _init_from(template)
        return
    is_provided = not main_file(folder) and provided_program.is_in(folder)
    if not (plain or is_provided or main_file(folder)) and lambda_projects.is_container(folder):
        raise WalletError(f"{lambda_projects.NO_CONTAINERS}. `wallet init --plain` starts one")
    main = main_file(folder) or "function.py"
    key = f'"{name}"' if "." in name else name
    contents = {
        main: _FUNCTION,
        "requirements.txt": _REQUIREMENTS,
        config.FILE: _CONFIG.format(
            name=key,
            stage=name,
            module=Path(main).stem,
            floor=floor.DATE,
            snp=max(each.snp.get("Genoa", 0) for each in floor.BREAKS),
        ),
    }
    # An empty one would hide the packages of a pyproject.toml.
    if not main.endswith(".py") or any((folder / file).exists() for file in requirements.FILES):
        del contents["requirements.txt"]
    if is_provided:
        # A function.py would hide its `bootstrap`.
        text = re.sub(
            r"(?m)^handler = .*\n# runtime = .*", 'runtime = "provided"', contents[config.FILE]
        )
        contents = {config.FILE: text}
    folder.mkdir(parents=True, exist_ok=True)
    for file, text in contents.items():
        if not os.path.lexists(folder / file):
            files.write(folder / file, text.encode(), "file")
            note(f"wrote {folder / file}")


def _init_from(template: Path) -> None:
    from wallet._build.templates import conversion  # only this command needs YAML

    converted, file = conversion.convert(template), template.with_name(config.FILE)
    files.write(file, converted.text.encode(), "file")
    note(f"wrote {file} from {template.name}, with {', '.join(converted.functions)}")
    note("not carried over, as the top of that file lists too:")
    for text in converted.notes:
        note(f"  {text}")


@click.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path), default=".")
@click.option("--update", is_flag=True, help="Pin today's packages in place of the locked ones.")
@click.option("--update-debian", is_flag=True, help="The same, but not for wheels or npm's.")
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="Also write the built app to this folder, which can be deployed from elsewhere.",
)
@source_option
@registry_option
def build(
    path: Path,
    update: bool,
    update_debian: bool,
    output: Path | None,
    build_from_source: bool,
    registry: str | None,
) -> None:
    """Build the app at PATH, pin its packages in wallet.lock, and list what it packs.

    With --output, which may be PATH, it also migrates an app that an earlier Wallet built.
    """
    try:
        built = builder.build(
            path,
            lock=True,
            update=update or (update_debian and "debian"),
            build_from_source=build_from_source,
        )
    except prebuilt.Outdated as outdated:
        if output is None:
            raise
        if update or update_debian:
            raise click.UsageError("only an app's sources can take newer packages") from None
        built = _migrate(outdated.app, path, output)
    else:
        if output:
            prebuilt.save(built, output)
    for function in built.functions.values():
        size = function.zygote.image.stat().st_size >> 20
        rows = [("function", function.measurement.hex())]
        rows += [("zygote", f"{function.zygote.measurement.hex()} ({size} MiB)")]
        rows += [("packed", f"{_shown(f)} ({n:,} bytes)") for f, n in function.packed.items()]
        rows += [("left out", f"{_shown(f)} ({why})") for f, why in function.left_out.items()]
        click.echo("\n".join([function.name, *(f"  {label:<9} {text}" for label, text in rows)]))
    if built.io:
        click.echo(f"{IO_FUNCTION}\n  zygote    {built.io.measurement.hex()}")
    for chain in built.chains:
        click.echo(f"{chain.name}\n  chain     {', '.join(step.function for step in chain.steps)}")
    if output:
        note(f"wrote {output}, which holds the functions in clear")
    if registry:
        publish(built, registry)


def _migrate(old: BuiltApp, path: Path, output: Path) -> BuiltApp:
    built = migration.migrate(old, output)
    note("migrated the app: its functions and packages are the same, and its zygotes are new")
    note(
        f"it now accepts only this machine's firmware, {built.monitors[0].hex()}, "
        f"in place of {', '.join(monitor.hex() for monitor in old.monitors)}"
    )
    note(f"it is private and nobody reads its logs, unless you change `access` in {prebuilt.INDEX}")
    if not output.samefile(path):
        note(
            f"the app's key file and its secrets' files go with {path}: put the new build's files "
            "there before you deploy, or it will be another app"
        )
    return built


def publish(built: BuiltApp, registry: str) -> None:
    for zygote in built.zygotes:
        if registries.publish(registry, zygote.image, zygote.measurement):
            note(f"published the zygote {zygote.measurement.hex()[:16]} to {registry}")


def note_omissions(function: BuiltFunction) -> None:
    """Name the files that were left out of `function` and that it may miss."""
    omitted = [f"{_shown(f)} ({w})" for f, w in function.left_out.items() if w not in UNSURPRISING]
    if omitted:
        more = ", and more" if len(omitted) > _OMISSIONS_SHOWN else ""
        note(f"left out of {function.name}: {', '.join(omitted[:_OMISSIONS_SHOWN])}{more}")


def read_secrets(built: BuiltApp) -> BuiltApp:
    """`built` with its secrets' values. An app can name any variable, so say what goes where."""
    built = with_values(built)
    for secret in built.secrets.declared:
        note(f"the secret {secret.name}, from {_shown(secret.source)}, is for {_uses(secret)}")
    return built


def _uses(secret: Declared) -> str:
    if secret.readable:
        return "functions that read its value"
    return ", ".join(secret.operations) + "".join(f"; {host}" for host in secret.hosts)


def _shown(file: str) -> str:
    """A file's name, which may hold line breaks or bytes that are not text."""
    return file if file.isprintable() else repr(file)
