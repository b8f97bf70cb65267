"""Reads the manifest of a zygote image (abi/src/image.rs). It imports little, for the guest."""

import hashlib
import struct
from typing import BinaryIO, NamedTuple

from wallet._errors import WalletError

MAGIC = b"WALLETZY"
VERSION = 1
CHUNK_SIZE = 64 << 10
MAX_CHUNKS = 1 << 18
DIGEST_SIZE = 48
SEGMENTS = 8
PREFIX = struct.Struct("<8sII")
SEGMENT = struct.Struct("<QQQQ")
HEADER_SIZE = PREFIX.size + SEGMENTS * SEGMENT.size
# From abi/src/pal.rs.
IMAGE_ADDRESS = (1 << 39) + (16 << 30)
ZEROS = (1 << 64) - 1


class Manifest(NamedTuple):
    """The measured start of an image: its header and the digest of each chunk."""

    data: bytes
    chunks: int

    @property
    def measurement(self) -> bytes:
        """The zygote's measurement."""
        return hashlib.sha384(self.data).digest()

    @property
    def image_size(self) -> int:
        """The length of the whole image file."""
        return self.offset(self.chunks)

    @property
    def start_chunks(self) -> int:
        """How many chunks lie before the end of the LibOS: those that a start will want."""
        segments = SEGMENT.iter_unpack(self.data[PREFIX.size : HEADER_SIZE])
        ends = (
            offset + length
            for address, length, _, offset in segments
            if length and offset != ZEROS and address != IMAGE_ADDRESS
        )
        return min(-(-max(ends, default=0) // CHUNK_SIZE), self.chunks)

    def matches(self, chunk: int, data: bytes) -> bool:
        """Whether `data` is chunk number `chunk`."""
        at = HEADER_SIZE + chunk * DIGEST_SIZE
        return hashlib.sha384(data).digest() == self.data[at : at + DIGEST_SIZE]

    def offset(self, chunk: int) -> int:
        """Where chunk number `chunk` starts in the image file."""
        return len(self.data) + -len(self.data) % CHUNK_SIZE + chunk * CHUNK_SIZE


def read_manifest(image: BinaryIO) -> Manifest:
    """The manifest of the image file that `image` is at the start of. No chunk is checked."""
    header = image.read(HEADER_SIZE)
    if len(header) < HEADER_SIZE or not header.startswith(MAGIC):
        raise WalletError("this is not a zygote image")
    _, version, chunks = PREFIX.unpack_from(header)
    if version != VERSION:
        raise WalletError(f"the zygote image has version {version}; this Wallet reads {VERSION}")
    if not 0 < chunks <= MAX_CHUNKS:
        raise WalletError(f"the zygote image claims {chunks} chunks; the limit is {MAX_CHUNKS}")
    digests = image.read(chunks * DIGEST_SIZE)
    if len(digests) < chunks * DIGEST_SIZE:
        raise WalletError("the zygote image ends inside its manifest")
    return Manifest(header + digests, chunks)
