"""Every way of saving a report, certificate or TCB gives one result, or a clear refusal."""

import base64
import itertools
import random
import ssl
import struct
from uuid import UUID

import pytest
from testkit.formats.amd_evidence import CASES, MILAN, Case, Forger, refusal
from wallet._attestation import Tcb
from wallet._attestation.certificates import MAX_CERTIFICATES, MAX_FILE_SIZE, load_certificates
from wallet._attestation.report import decode_report_file

BOM = b"\xef\xbb\xbf"
VCEK, ASK, ARK = (
    "63da758d-e664-4564-adc5-f4b93be8accd",
    "4ab7b379-bbac-4fe4-a02f-05aef327c782",
    "c0b406a4-a803-4952-9743-3fb6014cd0ae",
)


def pem(der):
    return ssl.DER_cert_to_PEM_cert(der).encode()


def table(entries):
    offset, head = 24 * (len(entries) + 1), b""
    for guid, data in entries.items():
        head += UUID(guid).bytes + struct.pack("<II", offset, len(data))
        offset += len(data)
    return head + bytes(24) + b"".join(entries.values())


@pytest.mark.parametrize("name", CASES)
def test_a_report_may_be_binary_hex_or_base64(amd, name):
    raw = Case(amd, name).report
    for form in (
        raw,
        raw.hex().encode(),
        BOM + b"0x" + raw.hex().upper().encode() + b"\r\n",
        raw.hex(" ").encode(),
        raw.hex("\n", 30).encode(),
        base64.b64encode(raw),
        BOM + base64.encodebytes(raw).replace(b"\n", b"\r\n"),
        base64.urlsafe_b64encode(raw).rstrip(b"="),
    ):
        assert decode_report_file(form) == raw


def test_what_is_not_a_report_is_described():
    raw = Forger().report()
    for data, found in (
        (b"", "0 hex digits"),
        (raw[:-1], "1183 bytes"),
        (raw + b"\n", "1185 bytes"),
        (raw.hex().encode()[:1184], "1184 hex digits of 2368"),
        (base64.b64encode(raw[:900]), "base64 for 900 bytes"),
        (raw.hex().encode("utf-16"), "start with b'\\xff\\xfe"),
        (bytes(1 << 20), "more than 16384 bytes"),
    ):
        assert found in refusal(decode_report_file, data).found


def test_certificates_may_come_in_any_form_and_order(amd):
    case = Case(amd, MILAN)
    verified = case.verify()
    for chain in itertools.permutations(verified.chain):
        bundle = b"".join(map(pem, chain))
        for files in (
            chain,
            [bundle],
            [pem(chain[0]), chain[1], bundle],
            [BOM + b"subject=AMD\r\n" + bundle.replace(b"\n", b"\r\n") + b"\r\n"],
            [bundle.replace(b"\n", b"\r")],
        ):
            assert case.verify(certificates=files) == verified


def test_the_table_of_an_extended_report_is_read(amd):
    case = Case(amd, MILAN)
    signer, intermediate, root = case.verify().chain
    entries = {str(UUID(int=7)): b"other", ARK: pem(root), VCEK: signer, ASK: intermediate}
    assert case.verify(certificates=[table(entries) + bytes(4096)]) == case.verify()
    assert refusal(load_certificates, [table(entries)[:-1]]).check == "certificate table"
    assert load_certificates([bytes(4096), b""]) == []


def test_what_is_not_a_certificate_is_refused():
    der = Forger().signer
    for data in der[:-1], der + b"\0", pem(der)[:-200], pem(der).decode().encode("utf-16"), b"hi":
        assert refusal(load_certificates, [data]).check == "certificate format"


def test_the_limits_on_certificates():
    assert refusal(load_certificates, [b"x" * (MAX_FILE_SIZE + 1)]).check == "certificate size"
    many = [Forger().signer for _ in range(MAX_CERTIFICATES + 1)]
    assert len(load_certificates(many[1:] * 2)) == MAX_CERTIFICATES
    assert refusal(load_certificates, many).check == "certificate count"


@pytest.mark.filterwarnings("ignore")
def test_mangled_certificates_raise_nothing_but_refusals(amd):
    case, rng = Case(amd, MILAN), random.Random(1)
    chain = case.verify().chain
    for _ in range(1500):
        links = list(chain)
        link = rng.randrange(3)
        at = rng.randrange(len(chain[link]) - 512)
        links[link] = chain[link][:at] + rng.randbytes(2) + chain[link][at + 2 :]
        assert links == list(chain) or refusal(case.verify, certificates=links).check


def test_a_tcb_is_read_as_it_is_printed_or_typed():
    tcb = Tcb(1, 2, 3, 4, 5)
    assert Tcb.parse(str(tcb)) == tcb
    assert Tcb.parse(" SNP = 08, microcode=0xDB") == Tcb(snp=8, microcode=219)


@pytest.mark.parametrize("text", ["", "8", "snp=256", "snp=-1", "ucode=1", "snp=1,snp=2", "snp=1;"])
def test_a_mistyped_tcb_is_refused(text):
    with pytest.raises(ValueError, match=r"snp|NAME=LEVEL"):
        Tcb.parse(text)
