"""Python packages and an index of them, for the tests of what a zygote installs."""

import base64
import hashlib
import io
import json
import os
import subprocess
import tarfile
import threading
from contextlib import contextmanager
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from uv import find_uv_bin
from wallet._build import cpython, packages, project, sdists
from wallet._build.lock import Lock
from wallet._build.requirements import Requirements
from wallet._build.zygote import Recipe

from testkit.apps import ECHO, write

LOCAL = "--no-index\n--find-links wheels\n"
PASSWORD = "open-sesame"
# Part of a function. It uses the bootstrap's cryptography as storage does, and gives back `data`.
SEALS = """
from _wallet.store import sealing

def seals(data):
    sealer, name = sealing.Sealer(bytes(32), {0: bytes(32)}), ("state", "name")
    sealed = b"".join(sealer.seal(name, [data], "0" * 32))
    try:
        b"".join(sealer.open(sealer.path(name), iter([sealed[:-1]]), "state")[1])
    except sealing.IntegrityError:
        return b"".join(sealer.open(sealer.path(name), iter([sealed]), "state")[1])
"""
# A build backend that needs no tools. It packs the module that its first lines leave in `source`.
_BACKEND = """
import zipfile
def build_wheel(folder, *_, **__):
    info = "{name}-{version}.dist-info"
    files = {{"{name}.py": source, info + "/METADATA": {metadata!r}}}
    files[info + "/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files[info + "/RECORD"] = "".join(path + ",,\\n" for path in [*files, info + "/RECORD"])
    with zipfile.ZipFile(folder + "/{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(zipfile.ZipInfo(path), text)
    return "{name}-{version}-py3-none-any.whl"
"""


@cache
def pins():
    return Lock(None, write=False, update=False).pins(Recipe(Requirements()))


def python():
    return cpython.install(pins().debian, pins().conda)


def load(folder, files=None, **options):
    """The one function in `folder`, which gets a handler unless `files` have a wallet.toml."""
    files = files or {}
    write(folder, ({} if "wallet.toml" in files else {"function.py": ECHO}) | files)
    (source,) = project.load(folder, **options).functions
    return source


def resolve(folder, files=None, **options):
    """The wheels that the function in `folder` asks for."""
    requirements = load(folder, files, **options).recipe.requirements
    builder = sdists.Builder(pins().debian, pins().conda, requirements)
    build = builder.build if requirements.build_from_source else None
    return packages.resolve(python(), requirements, build)


def versions(folder, files=None, **options):
    return {wheel.name: wheel.version for wheel in resolve(folder, files, **options)}


def sha256(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


def pyproject(name, *dependencies, more="", version='version = "1.0"'):
    head = f'[project]\nname = "{name}"\n{version}\nrequires-python = ">=3.11"\n'
    return f"{head}dependencies = {json.dumps(dependencies)}\n{more}\n"


def backend(name, version="1.0", code="source = ''", requires=(), tools=()):
    """The files of a project whose build runs `code`."""
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    metadata += "".join(f"Requires-Dist: {line}\n" for line in requires)
    system = f"[build-system]\nrequires = {json.dumps(tools)}\n"
    return {
        "pyproject.toml": system + 'build-backend = "backend"\nbackend-path = ["."]\n',
        "backend.py": code + _BACKEND.format(name=name, version=version, metadata=metadata),
    }


def write_sdist(folder, name, version="1.0", files=None, **options):
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(folder / f"{name}-{version}.tar.gz", "w:gz") as archive:
        for path, text in (files or backend(name, version, **options)).items():
            member = tarfile.TarInfo(f"{name}-{version}/{path}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))


def uv(folder, *arguments):
    """What uv prints, as a user runs it."""
    command = [find_uv_bin(), "--no-python-downloads", "--no-cache", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


class _Index(SimpleHTTPRequestHandler):
    def send_head(self):
        if self.headers["Authorization"] != "Basic " + base64.b64encode(
            f"user:{PASSWORD}".encode()
        ).decode("ascii"):
            return self.send_error(401)
        if not self.path.startswith("/simple/"):
            return super().send_head()
        files = [f for f in os.scandir(self.directory) if f.name.startswith(f"{self.path[8:-1]}-")]
        if not files:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        return io.BytesIO("".join(f'<a href="/{f.name}">{f.name}</a>' for f in files).encode())

    def log_message(self, *_):
        pass


@contextmanager
def index(folder):
    """The URL, with its password, of an index of the files in `folder`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Index, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://user:{PASSWORD}@127.0.0.1:{server.server_port}/simple"
        finally:
            server.shutdown()
