"""Builds an app from its sources."""

from functools import partial
from typing import Literal

from wallet._artifacts.built import BuiltApp, BuiltFunction, Secrets, Zygote
from wallet._attestation.launch import firmware_measurement
from wallet._build import (
    firmware,
    gramine,
    gramine_install,
    gramine_manifest,
    io_trustlet,
    libraries,
    rootfs,
)
from wallet._build import lock as lock_file
from wallet._build.cache import prune
from wallet._build.function import pack_function
from wallet._build.project import Project, Source
from wallet._errors import WalletError


def build(project: Project, *, lock: bool, update: bool | Literal["debian"]) -> BuiltApp:
    """Build every function of `project`. The flags are those of `app.build`."""
    file = project.folder / lock_file.FILE if project.folder else None
    pins = lock_file.Lock(file, write=lock and file is not None, update=update)
    functions = {source.name: _function(source, pins) for source in project.functions}
    pins.save({source.name: source.runtime for source in project.functions})
    platform = project.platform
    monitors = platform.measurements or (firmware_measurement(firmware.locate().igvm.read_bytes()),)
    has_io = any(function.secrets is not None for function in functions.values())
    return BuiltApp(
        functions,
        monitors,
        platform.min_tcb,
        platform.product,
        project.chains,
        project.limits,
        io_trustlet.zygote(project.roots) if has_io else None,
        Secrets(project.secrets, project.folder.absolute()) if project.folder else Secrets(),
        chips=platform.chip_ids,
        waive=platform.waivers,
        access=project.access,
    )


def _libos(source: Source, lock: lock_file.Lock) -> rootfs.LibOs:
    own = firmware.locate().libos
    try:
        added = gramine_manifest.check(source.settings.gramine)
    except WalletError as error:
        raise source.blame("gramine", str(error)) from error
    if source.settings.libos == "wallet":
        return own
    try:
        gramine.check(source.runtime)
        installed = gramine_install.find()
    except WalletError as error:
        raise source.blame("libos", str(error)) from error
    lock.pin_gramine(installed.files)
    return gramine.Layer(own, installed, added)


def _function(source: Source, lock: lock_file.Lock) -> BuiltFunction:
    settings, libos = source.settings, _libos(source, lock)
    try:
        pins = lock.pins(source.recipe)
    except rootfs.UnknownPackage as error:
        raise source.blame("debian", str(error)) from error
    archive = pack_function(
        source.selection,
        partial(source.recipe.compile, pins),
        handler=source.handler,
        name=source.name,
        memory=settings.memory,
        timeout=settings.timeout,
        max_object=settings.max_object,
        warmup=settings.warmup,
        snapshot_safe=settings.snapshot_safe,
        secrets=settings.secret_names,
        keep_state=settings.keep_state,
        environment=source.environment,
    )
    image = source.recipe.image(pins, libos)
    libraries.note_unloadable(
        source.name, source.selection.files, image, source.runtime, rootfs.SUITE
    )
    prune(keep=image.parent)  # each new LibOS leaves behind images of up to gigabytes
    return BuiltFunction(
        source.name,
        Zygote.of(image),
        archive,
        entry=settings.entry,
        memory=settings.memory,
        timeout=settings.timeout,
        request=settings.max_request,
        reply=settings.max_reply,
        network=tuple(settings.network),
        storage=settings.storage,
        object=settings.max_object,
        processes=settings.processes,
        keep_state=settings.keep_state,
        secrets=settings.secret_names,
        readable=source.readable,
        packed={name: file.stat().st_size for name, file in source.selection.files.items()},
        left_out=source.selection.left_out,
    )
