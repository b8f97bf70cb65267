"""Brings an app's stored data under its newest key, while functions go on using it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field

from wallet._errors import WalletError
from wallet._provider.management import Management
from wallet._sealed_store import versions
from wallet._sealed_store.sealing import IntegrityError, Sealer
from wallet._sealed_store.store import MAX_TRIES
from wallet._storage import location as locations
from wallet._storage.folder import SUFFIX
from wallet._storage.provider import Data

_MAX_NAMED = 20


@dataclass
class Pass:
    """What one pass over the data found. `left` says which objects it had to leave, and why."""

    objects: int = 0
    changed: int = 0
    left: list[str] = field(default_factory=list)


def close_old_epochs(
    manage: Callable[[], AbstractContextManager[Management]],
    places: Sequence[str],
    *,
    filled: Sequence[Sequence[str]],
    state: bool,
) -> int:
    """Returns how many objects were encrypted again. `state` is as for `close_epochs`.

    Each group of places in `filled` must hold an object: an empty one is likely the wrong one.
    """

    def each_place(data: Sequence[Data], outcome: str) -> int:
        passes = {}
        for each in data:
            try:
                passes[each.location] = reencrypt(each)
            except OSError as error:
                failed = f"the storage at {each.location} failed: {error}"
                raise WalletError(f"{outcome}: {failed}") from error
        if left := [line for done in passes.values() for line in done.left]:
            named = "".join(f"\n  {line}" for line in left[:_MAX_NAMED])
            raise WalletError(f"{outcome}. Restore or remove {len(left)} of the objects:{named}")
        for group in filled:
            if not any(passes[place].objects for place in group):
                raise WalletError(
                    f"{outcome}: the app has no object in {' or '.join(dict.fromkeys(group))}. "
                    "Say with --storage where its data is, or pass --no-data"
                )
        return sum(done.changed for done in passes.values())

    def synced(management: Management) -> list[Data]:
        """A node without the newest key could not read what is encrypted again."""
        management.sync()
        app, keys = management._storage_access()
        return [Data(app, Sealer.of(keys), place) for place in places]

    with manage() as management:
        data = synced(management)
    # The long pass leaves the key file free, for a deploy or a revocation that cannot wait.
    changed = each_place(data, "nothing was closed")
    with manage() as management:
        data = synced(management)
        changed += each_place(data, "nothing was closed")
        management.close_epochs(state)
    # A write that took its key before the rotation may have ended only now.
    return changed + each_place(data, "the older keys are closed")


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
