"""The files of an app's latest releases, kept so that a new node can get them, or a rollback."""

import json
import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from wallet._errors import WalletError
from wallet._formats import crypto
from wallet._formats.api import MAX_ARCHIVE
from wallet._formats.messages import IO_FUNCTION
from wallet._formats.policy import Policy
from wallet._formats.records import NONCE, Record
from wallet._provider.contents import Contents
from wallet._system import files

# Those that serve, and the latest of the others.
MAX_KEPT = 8
_RELEASE = Record("release", policy=bytes, grants=str)
_WHAT = "kept release"


class History:
    """What is in `folder`, with the code sealed under `key`. With no folder, nothing is kept."""

    def __init__(self, folder: Path | None, key: bytes) -> None:
        self._folder, self._key = folder, key

    def keep(self, policy: Policy, contents: Contents) -> None:
        if self._folder is None:
            return
        for rule in policy.rules:
            self._keep_image(contents.image(rule.zygote), self._file(rule.zygote, "zygote"))
            file = self._file(rule.function, "function")
            if rule.name != IO_FUNCTION and not file.exists():
                nonce = os.urandom(NONCE)
                sealed = crypto.seal_stream(
                    self._seal(nonce), contents.archive(rule.function), nonce
                )
                files.write(file, sealed, _WHAT)
        record = _RELEASE.encode(policy=policy.record, grants=json.dumps(contents.grants))
        files.write(self._file(policy.digest, "release"), record, _WHAT)

    def find(self, digest: bytes) -> tuple[Policy, Contents] | None:
        """None if it is not kept, or is damaged."""
        if self._folder is None:
            return None
        try:
            keys = _RELEASE.decode(files.read(self._file(digest, "release"), _WHAT), _WHAT)
            policy, grants = Policy.decode(keys["policy"], _WHAT), json.loads(keys["grants"])
        except (WalletError, ValueError):
            return None
        if policy.digest != digest:
            return None
        io = policy.functions.get(IO_FUNCTION)
        return policy, Contents(
            tuple(rule for rule in policy.rules if rule is not io),
            policy.chains,
            policy.limits,
            policy.access,
            io.zygote if io else None,
            grants,
            self._archive,
            lambda measurement: self._file(measurement, "zygote"),
        )

    def policies(self) -> list[Policy]:
        """The newest first."""
        kept = self._folder.glob("[0-9a-f]" * 96 + ".release") if self._folder else ()
        found = (self.find(bytes.fromhex(file.stem)) for file in kept)
        return sorted((each[0] for each in found if each), key=lambda policy: -policy.version)

    def discard(self, digest: bytes) -> None:
        """Marks a release whose deploy failed. It may serve a few callers, but is no way back."""
        if self._folder:
            self._file(digest, "failed").touch()

    def has_failed(self, digest: bytes) -> bool:
        return self._folder is not None and self._file(digest, "failed").exists()

    def prune(self, serving: Collection[bytes]) -> None:
        useful = (
            p for p in self.policies() if p.digest in serving or not self.has_failed(p.digest)
        )
        kept = sorted(useful, key=lambda policy: policy.digest not in serving)[:MAX_KEPT]
        needed = {policy.digest for policy in kept}
        needed.update(m for policy in kept for r in policy.rules for m in (r.zygote, r.function))
        names = {each.hex() for each in needed}
        for file in self._folder.iterdir() if self._folder else ():
            if (
                file.suffix in (".release", ".failed", ".function", ".zygote")
                and file.stem not in names
            ):
                file.unlink(missing_ok=True)

    def _file(self, digest: bytes, kind: str) -> Path:
        assert self._folder
        return self._folder / f"{digest.hex()}.{kind}"

    def _seal(self, nonce: bytes) -> bytes:
        return crypto.Schedule(self._key, nonce).derive(b"body")

    def _archive(self, measurement: bytes) -> bytes:
        file = self._file(measurement, "function")
        data = memoryview(files.read(file, _WHAT, 2 * MAX_ARCHIVE))
        key = self._seal(bytes(data[:NONCE]))
        return bytes(crypto.open_stream(key, data[NONCE:], f"{_WHAT} {file}"))

    @staticmethod
    def _keep_image(image: Path, file: Path) -> None:
        # An image can take gigabytes, and is usually on the same disk.
        with suppress(OSError):
            os.link(image, file)
        if file.exists():
            return
        partial = file.with_name(f"partial-{file.name}")
        try:
            shutil.copyfile(image, partial)
            partial.replace(file)
        except OSError as error:
            partial.unlink(missing_ok=True)
            raise WalletError(f"cannot keep {image} in {file.parent}: {error.strerror}") from error
