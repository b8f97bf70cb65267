"""Builds the zygote of an app's I/O trustlet, which also says whom that trusts."""

from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from wallet._artifacts.archive import File, Tree
from wallet._artifacts.built import Zygote
from wallet._build import firmware, rootfs
from wallet._build.cache import content_key, prune
from wallet._errors import WalletError
from wallet._system.text import read_text

_PROGRAM = "wallet-io"
_ROOTS = "etc/wallet/roots.pem"


def zygote(roots: bytes) -> Zygote:
    """The LibOS, one static program, and the app's own `roots` in PEM.

    Whoever has the key of a root can pose as any host, so callers must be able to see them all.
    """
    built = firmware.locate()

    def root(_scratch: Path) -> Tree:
        program: Tree = {_PROGRAM: File(built.io, executable=True), _ROOTS: File(roots)}
        return rootfs.MOUNT_POINTS | program | rootfs.startup([f"/{_PROGRAM}"], (), ())

    key = content_key(Path(__file__), built.io, roots)
    image = rootfs.cached_image(key, built.libos, root, [_PROGRAM, _ROOTS])
    prune(keep=image.parent)
    return Zygote.of(image)


def read_roots(file: Path) -> bytes:
    """The certificates in the PEM `file`, without whatever else it holds."""
    try:
        certificates = x509.load_pem_x509_certificates(read_text(file).encode())
    except ValueError:
        raise WalletError(f"{file} holds no certificate in PEM, or a damaged one") from None
    return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in certificates)
