"""The archive and the zygote image, read back by the rules of abi/src/image.rs."""

import hashlib
import io
import random
import struct

import pytest
from elftools.elf.elffile import ELFFile
from testkit.apps import read_archive
from wallet._artifacts.archive import File, Folder, Link, pack
from wallet._build import firmware
from wallet._build.image import LIBOS_PAGES, write_image
from wallet._errors import WalletError
from wallet._formats.manifest import read_manifest

CHUNK = 64 << 10
COMMON_BASE = 1 << 39


def packed(tree):
    out = io.BytesIO()
    pack(tree, out)
    return out.getvalue()


@pytest.mark.parametrize("seed", range(10))
def test_a_random_tree_reads_back_and_packs_alike_in_any_order(seed):
    rng = random.Random(seed)
    tree, expected = {"empty": Folder()}, {}
    for number in range(60):
        folders = rng.choices(["a", "a.b", "a-b", "B", "é", "\udcff"], k=rng.randrange(4))
        path = "/".join([*folders, f"{number}{rng.choice(['', '.py'])}"])
        data = rng.choice([b"", b"\x7fELF"]) + rng.randbytes(rng.choice([0, 9, 16383, 16384]))
        tree[path], expected[path] = rng.choice(
            [
                (File(data), (0o100644, data)),
                (File(data, executable=True), (0o100755, data)),
                (Link("../x"), (0o120777, b"../x")),
            ]
        )
    assert read_archive(packed(tree)) == expected
    assert packed(dict(rng.sample(list(tree.items()), len(tree)))) == packed(tree)


@pytest.mark.parametrize("path", ["../x", "/x", "a//b", "a/./b", "link/x"])
def test_a_path_that_the_libos_could_not_find_is_refused(path):
    with pytest.raises(WalletError, match="cannot pack"):
        packed({"link": Link("/etc"), path: File(b"")})


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    file = tmp_path_factory.mktemp("image") / "zygote"
    write_image({"etc/motd": File(b"hello" * 30000)}, firmware.locate().libos, file)
    return file.read_bytes()


def test_the_manifest_covers_every_chunk_of_the_body(image):
    manifest = read_manifest(io.BytesIO(image))
    chunks = [image[start : start + CHUNK] for start in range(CHUNK, len(image), CHUNK)]
    assert image[:16] == b"WALLETZY" + struct.pack("<II", 1, len(chunks))
    assert manifest.data[16 + 8 * 32 :] == b"".join(hashlib.sha384(c).digest() for c in chunks)
    assert image[:CHUNK] == manifest.data.ljust(CHUNK, b"\0")
    assert manifest.measurement == hashlib.sha384(manifest.data).digest()
    assert (manifest.offset(1), manifest.image_size) == (2 * CHUNK, len(image))
    files = read_archive(image[CHUNK:])
    assert files.keys() == {"etc/motd", LIBOS_PAGES}
    assert files["etc/motd"] == (0o100644, b"hello" * 30000)


def test_the_start_of_the_body_has_the_files_named_for_it_and_the_libos_and_no_more(tmp_path):
    tree = {name: File(name.encode() * 4 * CHUNK) for name in "abc"}
    write_image(tree, firmware.locate().libos, tmp_path / "zygote", ["b"])
    body = (image := (tmp_path / "zygote").read_bytes())[CHUNK:]
    start = body[: read_manifest(io.BytesIO(image)).start_chunks * CHUNK]
    assert tree["b"].content in start and read_archive(body)[LIBOS_PAGES][1] in start
    assert b"a" * CHUNK not in start and b"c" * CHUNK not in start


def test_the_segments_map_what_a_loader_of_the_libos_would(image):
    body = image[CHUNK:]
    segments = [s for s in struct.iter_unpack("<QQQQ", image[16 : 16 + 8 * 32]) if s[1]]
    pages = {}
    for address, length, protection, offset in segments:
        for at in range(0, length, 4096):
            data = bytes(4096) if offset == 2**64 - 1 else body[offset + at : offset + at + 4096]
            assert pages.setdefault(address + at, (protection, data)) == (protection, data)
    with firmware.locate().libos.open("rb") as file:
        for load in ELFFile(file).iter_segments("PT_LOAD"):
            start, size, flags = load["p_vaddr"], load["p_memsz"], load["p_flags"]
            mapped = [pages[page] for page in range(start & ~4095, start + size, 4096)]
            memory = b"".join(data for _, data in mapped)[start % 4096 :][:size]
            assert memory == load.data().ljust(size, b"\0")
            assert {p for p, _ in mapped} <= {flags >> 2 | flags & 2 | (flags & 1) << 2}
    assert pages[COMMON_BASE + (16 << 20)][0] == 3
    assert (COMMON_BASE + (16 << 30), len(body), 1, 0) in segments


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda image: b"", "not a zygote image"),
        (lambda image: b"X" + image[1:], "not a zygote image"),
        (lambda image: image[:8] + b"\2" + image[9:], "version 2"),
        (lambda image: image[:12] + b"\xff" * 4 + image[16:], "the limit is"),
        (lambda image: image[:300], "ends inside its manifest"),
    ],
)
def test_a_broken_manifest_is_refused(image, change, message):
    with pytest.raises(WalletError, match=message):
        read_manifest(io.BytesIO(change(image)))
