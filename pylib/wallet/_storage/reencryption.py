"""Brings an app's stored data under its newest key, while functions go on using it."""

from contextlib import closing
from dataclasses import dataclass, field

from wallet._sealed_store import versions
from wallet._sealed_store.sealing import IntegrityError
from wallet._sealed_store.store import MAX_TRIES
from wallet._storage import location as locations
from wallet._storage.folder import SUFFIX
from wallet._storage.provider import Data


@dataclass
class Pass:
    """What one pass over the data found. `left` says which objects it had to leave, and why."""

    objects: int = 0
    changed: int = 0
    left: list[str] = field(default_factory=list)


def reencrypt(data: Data) -> Pass:
    """Each object keeps its name and its version, and any write that comes meanwhile stays."""
    backend, sealer, done = locations.backend(data.location, data.app), data.sealer, Pass()

    def is_old(path: str) -> bool:
        with closing(backend.head(path)) as entries:
            headers = [versions.header(b"".join(pieces)) for _, pieces in entries]
        return any(not header or header.epoch < sealer.epoch for header in headers)

    def rewrite(path: str, what: str) -> bool:
        with closing(backend.get(path)) as entries:
            for _, pieces in entries:
                name, plain, version, _ = sealer.open(path, pieces, what)
                return backend.put(path, sealer.seal(name, plain, version), f"={version}")
        return False

    for path in backend.paths():
        done.objects += 1
        what = f"{data.location}/{data.app.hex()}/{path}{SUFFIX}"
        try:
            for _ in range(MAX_TRIES):
                if not is_old(path):
                    break
                if rewrite(path, what):
                    done.changed += 1
                    break
            else:
                done.left.append(f"{what} is written again and again under an old key")
        except IntegrityError as error:
            done.left.append(str(error))
    return done
