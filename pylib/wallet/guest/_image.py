"""Reads a zygote image in the pieces that the monitor asks for."""

import os
import weakref

from wallet._errors import VerificationError, WalletError
from wallet._formats.manifest import CHUNK_SIZE, read_manifest


class Image:
    """An open image file. Only its shape is checked here: the monitor checks each chunk."""

    def __init__(self, path: str | os.PathLike[str], part: range | None = None) -> None:
        """The image is the bytes `part` of the file, by default all of them."""
        try:
            with open(path, "rb") as file:
                self._part = range(file.seek(0, os.SEEK_END)) if part is None else part
                file.seek(self._part.start)
                self.manifest = read_manifest(file)
                self._descriptor = os.dup(file.fileno())
        except OSError as error:
            raise WalletError(f"cannot read the zygote image {path}: {error.strerror}") from error
        weakref.finalize(self, os.close, self._descriptor)
        expected, found = self.manifest.image_size, len(self._part)
        if found != expected:
            raise VerificationError(f"the zygote image has {found} bytes, not {expected}")

    def check(self, measurement: bytes) -> None:
        """Refuse an image that is not the zygote `measurement`."""
        if (found := self.manifest.measurement) != measurement:
            raise VerificationError(
                f"the zygote image measures {found.hex()}, not {measurement.hex()}"
            )

    def chunks(self, first: int, count: int) -> bytes:
        """`count` chunks from number `first` on, or as many as there are."""
        wanted = self._part[self.manifest.offset(first) :][: count * CHUNK_SIZE]
        return os.pread(self._descriptor, len(wanted), wanted.start)
