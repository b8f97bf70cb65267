"""Secrets on their way to the I/O trustlet: a provider's in a roster, a caller's in a request."""

import hmac
import json
import ssl
import traceback

import click
import pytest
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from testkit.apps import ECHO, write
from testkit.stand_ins.host_monitor import MONITOR, ZYGOTE, Tenant, chip, rule
from testkit.stand_ins.sender import Sender
from wallet import Client, Provider, Secret, VerificationError, WalletError
from wallet._artifacts import prebuilt
from wallet._artifacts.built import BuiltApp, BuiltFunction, Secrets, Zygote
from wallet._attestation import Tcb
from wallet._build import firmware, io_trustlet, project
from wallet._cli import calls, json_values
from wallet._formats import crypto
from wallet._formats.chain import Chain, Step
from wallet._formats.messages import IO_FUNCTION
from wallet._lab.bench.backend import Authority
from wallet._provider import builder

VALUE = "sk-live-0123456789"
CONFIG = """\
version = 1
[secrets.API_KEY]
hosts = ["api.example.com"]
[secrets.SIGNER]
file = "signer.txt"
operations = ["jwt-sign"]
[functions.pay]
secrets = ["API_KEY", "SIGNER"]
include = ["*.txt"]
[functions.plain]
"""


@pytest.fixture
def folder(tmp_path, monkeypatch, zygote):
    """An app, read by the real code, with its files for archives and a made-up zygote."""

    def build(path):
        app = project.load(path)
        functions = {
            each.name: BuiltFunction(
                each.name,
                zygote,
                b"".join(file.read_bytes() for file in each.selection.files.values()),
                *(True, 1 << 20, 1.5, 10_000, 10_000, tuple(each.settings.network)),
                secrets=each.settings.secret_names,
            )
            for each in app.functions
        }
        return BuiltApp(
            functions, (MONITOR,), Tcb(), None, io=zygote, secrets=Secrets(app.secrets, path)
        )

    monkeypatch.setattr(builder, "build", build)
    monkeypatch.setenv("API_KEY", VALUE)
    files = {"wallet.toml": CONFIG, "function.py": ECHO, "signer.txt": "a signing key\n"}
    write(tmp_path / "app", files)
    return tmp_path / "app"


@pytest.fixture
def provider(folder):
    return Provider(folder, test_root=chip().root)


def opened(host, app):
    """What the I/O trustlet finds in its archive, and as `secrets` in its briefing."""
    bundle = host.bundles[app._policy.app, IO_FUNCTION]
    archive = host.ask("open_bundle", ZYGOTE, 0, bundle)[1]
    assert VALUE.encode() not in archive
    with Client(host, app, chip().root) as client:
        client.invoke("pay", 1)
    [briefing] = host.ask("briefing", host.handle(app._policy.app, "pay"))
    assert briefing[:64] == b"pay".ljust(64, b"\0")
    return json.loads(archive[archive.index(b'{"version"') :]) | {
        "secrets": json.loads(briefing[96:])
    }


def test_values_reach_only_the_briefing_of_the_io_trustlet(host, provider, tmp_path):
    app = provider.deploy(host)
    contents = opened(host, app)
    key, signer = contents["secrets"]
    assert (key["value"], key["hosts"], key["operations"]) == (
        VALUE,
        ["api.example.com:443"],
        ["header"],
    )
    assert contents["grants"] == {"pay": ["API_KEY", "SIGNER"]}
    assert (signer["value"], contents["hosts"]) == ("a signing key", ["api.example.com"])
    assert app.functions == ["pay", "plain"]
    assert [each.secrets for each in app._policy.rules] == [True, False, False]
    assert app._policy.authority.decode() == contents["authority"]["certificate"]
    ssl.create_default_context(cadata=app._policy.authority.decode())

    written = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    build = provider.build()
    shown = [
        *host.provisions,
        *host.bundles.values(),
        *written,
        repr([build, build.built]).encode(),
    ]
    assert not any(VALUE.encode() in each for each in shown)
    own = host.ask("open_bundle", ZYGOTE, 0, host.bundles[app._policy.app, "pay"])[1]
    assert own == ECHO.encode()


def test_a_secret_has_its_own_functions_and_is_read_only_if_it_has_any(host, provider, folder):
    more = """
        secrets = ["API_KEY"]
        [secrets.UNSET]
        operations = ["compare"]
    """
    write(folder, {"wallet.toml": CONFIG.replace("hosts =", 'headers = ["X-Key"]\nhosts =') + more})
    app = provider.deploy(host)
    contents = opened(host, app)
    key, signer = contents["secrets"]
    assert contents["grants"] == {"pay": ["API_KEY", "SIGNER"], "plain": ["API_KEY"]}
    assert (key["headers"], signer["headers"]) == (["x-key"], [])
    handle_key = host.ask("handles", host.handle(app._policy.app, "pay"))[0][:32]
    digest = hmac.digest(handle_key, b"API_KEY", "sha384")
    assert key["handle"] == f"wallet-secret-{digest[:16].hex()}"


def test_a_policy_and_handles_change_with_the_key_and_not_with_a_value(host, provider, monkeypatch):
    def deploy(**options):
        app = provider.deploy(host, **options)
        return app._policy, opened(host, app)["secrets"][0]["handle"]

    first, again = deploy(), deploy()
    monkeypatch.setenv("API_KEY", "another value")
    changed, rotated = deploy(), deploy(rotate_key=True)
    assert first == again == changed
    assert rotated[0].authority != first[0].authority
    assert rotated[1] != first[1]


def test_a_new_value_holds_for_earlier_releases_and_shows_in_receipts(
    host, provider, folder, monkeypatch
):
    def roster(app):
        with Client(host, app, chip().root) as client:
            return client.invoke("pay", 1).receipt.verify(app, test_root=chip().root).rosters

    before = roster(first := provider.deploy(host))
    write(folder, {"function.py": f"{ECHO}# an edit\n"})
    monkeypatch.setenv("API_KEY", "another value")
    second = provider.deploy(host)
    assert before < roster(first) == roster(second)
    for app in (first, second):
        assert opened(host, app)["secrets"][0]["value"] == "another value"


def test_a_trial_is_briefed_on_no_secret(host):
    """The signer alone can stage a release, with an app key and an I/O trustlet of its own."""
    tenant = Tenant(rule("score", secrets=True), rule(IO_FUNCTION, entry=False))
    tenant.authority, tenant.secrets = b"a certificate", {"API_KEY": {"value": VALUE}}
    tenant.deploy(host).invoke("score", 1)
    assert VALUE.encode() in host.ask("briefing", host.handle(tenant.policy.app, "score"))[0]
    tenant.key, tenant.version = crypto.generate_key(), 2
    tenant.stage(host)
    sender = Sender(host, tenant, tenant.caller(trial=True))
    sender.run(sender.call())
    assert host.ask("briefing", sender.handles["score"])[0][96:] == b"[]"


def test_a_node_gets_the_io_trustlet_only_with_a_function_that_needs_it(host, provider):
    provider.deploy(host, functions=["plain"])
    assert [name for _, name in host.bundles] == ["plain"]
    provider.deploy(host, functions=["pay"])
    assert [name for _, name in host.bundles] == ["plain", "pay", IO_FUNCTION]


@pytest.mark.parametrize(
    ("saved", "value"),
    [
        (b"a signing key", "a signing key"),
        (b"\xef\xbb\xbfa signing key\r\n  \r\n", "a signing key"),
        (b"\n-----BEGIN A----- \r\n  AAAA\r\n", "-----BEGIN A-----\nAAAA"),
    ],
)
def test_a_file_gives_the_same_value_however_it_was_saved(host, provider, folder, saved, value):
    (folder / "signer.txt").write_bytes(saved)
    assert opened(host, provider.deploy(host))["secrets"][1]["value"] == value


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("a signing key".encode("utf-16"), "not UTF-8"),
        (b"a signing key \n", "ends with a space"),
        (b"a signing\nkey", "several lines"),
        ("a signing key\u200b".encode(), "invisible character"),
        (b"export SIGNER=a signing key", "the value alone"),
        (b"signing", "8 to 16384 bytes"),
        (b"signing" * 3000, "8 to 16384 bytes"),
        (ECHO.strip().splitlines()[0].encode(), "a file or the `env` of pay holds the value"),
    ],
)
def test_a_bad_value_stops_a_deployment_before_it_starts(host, provider, folder, saved, cause):
    (folder / "signer.txt").write_bytes(saved)
    with pytest.raises(WalletError, match=cause) as caught:
        provider.deploy(host)
    assert "SIGNER" in str(caught.value)
    assert "signing" not in str(caught.value).replace(str(folder), "")
    assert not host.provisions
    assert not provider.keys.exists()


def test_a_secrets_file_is_not_packed_under_another_name(folder):
    (folder / "alias.txt").symlink_to("signer.txt")
    assert [list(each.selection.files) for each in project.load(folder).functions] == [
        ["function.py"]
    ] * 2


def test_a_key_is_found_in_source_code_that_escapes_it(host, provider, folder):
    key, certificate = (
        "\n".join([f"-----BEGIN {kind}-----", *(c * 64 for c in lines), f"-----END {kind}-----\n"])
        for kind, lines in (("PRIVATE KEY", "ABC"), ("CERTIFICATE", "DEFGHIJ"))
    )
    write(folder, {"signer.txt": key + certificate, "function.py": f"KEY = {key!r}\n{ECHO}"})
    with pytest.raises(
        WalletError, match="a file or the `env` of pay holds the value of the secret SIGNER"
    ):
        provider.deploy(host)
    write(folder, {"function.py": f"PUBLIC = {certificate!r}\n{ECHO}"})
    assert "pay" in provider.deploy(host).functions


def test_a_missing_variable_is_named(host, provider, monkeypatch):
    monkeypatch.delenv("API_KEY")
    with pytest.raises(WalletError, match="the environment variable API_KEY is not set"):
        provider.deploy(host)


def test_an_app_cannot_name_a_file_outside_its_folder(folder):
    (folder / "signer.txt").unlink()
    (folder / "signer.txt").symlink_to(__file__)
    with pytest.raises(WalletError, match=r"line 5: .* outside the app's folder"):
        project.load(folder)


def test_a_prebuilt_app_has_the_declarations_and_no_value(provider, folder, monkeypatch, tmp_path):
    built = provider.build().built
    monkeypatch.setattr(prebuilt.shutil, "copyfile", lambda _, to: to.touch())
    monkeypatch.setattr(Zygote, "of", lambda image: Zygote(image, ZYGOTE))
    prebuilt.save(built, tmp_path / "out")
    loaded = prebuilt.load(tmp_path / "out")
    assert (loaded.secrets.declared, loaded.secrets.values) == (built.secrets.declared, None)
    assert [each.secrets for each in loaded.functions.values()] == [("API_KEY", "SIGNER"), None]
    assert not any(VALUE.encode() in file.read_bytes() for file in (tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ('hosts = ["api.example.com"]', "", "line 2: .* list the hosts"),
        ("api.example.com", "*", "line 3: .* not for \\*"),
        ("api.example.com", "https://api.example.com", "line 3: .* is a URL"),
        ('hosts = ["api.example.com"]', 'value = "hunter22"', "line 3: .* does not belong"),
        ("jwt-sign", "sign", "line 6: .* is not one of header"),
        ("file =", 'env = "A"\nfile =', "line 6: .* not both"),
        ("operations =", 'headers = ["A"]\noperations =', "line 6: .* need the operation"),
        ('"SIGNER"]', '"OTHER"]', r"line 8: .* no table \[secrets.OTHER\]"),
        ("secrets.SIGNER", "secrets.PATH", "line 4: .* the runtime uses"),
        ("secrets.SIGNER", "secrets.api-key", "line 4: .* environment variable's name"),
        ("functions.plain", 'functions."wallet.io"', "line 10: .* the I/O trustlet's"),
        (
            'secrets = ["API_KEY", "SIGNER"]',
            '[tls]\nroots = ["a"]\n[functions.b]',
            "line 9: .* only",
        ),
        ("[functions.plain]", "".join(map("[functions.{}]\n".format, range(255))), "counts as one"),
        ("[functions.plain]", '[functions.a]\npath = "signer.txt"', "line 11: .* file of a secret"),
        ("include", f"network = {[f'a.org:{n}' for n in range(1, 65)]}\ninclude", "over 64"),
        ("[functions.plain]", '[tls]\nroots = ["function.py"]', "line 11: .* no certificate"),
        ("[functions.plain]", f'[tls]\nroots = ["{__file__}"]', "line 11: .* outside"),
    ],
)
def test_a_mistake_in_wallet_toml_is_named_with_its_line(folder, old, new, problem):
    (folder / "wallet.toml").write_text(CONFIG.replace(old, new))
    with pytest.raises(WalletError, match=problem) as caught:
        project.load(folder)
    assert "hunter22" not in "".join(traceback.format_exception(caught.value))


def test_the_io_zygote_measures_the_roots_and_nothing_else_of_their_file(folder, monkeypatch):
    program = write(folder.parent, {"wallet-io": "a program"}) / "wallet-io"
    monkeypatch.setattr(firmware.Firmware, "io", program)
    (folder / "wallet.toml").write_text(f'{CONFIG}[tls]\nroots = ["ca.pem"]')

    def zygote(text):
        (folder / "ca.pem").write_bytes(text.encode())
        return io_trustlet.zygote(project.load(folder).roots)

    root = Authority().pem
    clean, saved = zygote(root), zygote(f"\ufeffOur own CA\n{root}".replace("\n", "\r\n"))
    assert root.encode() in clean.image.read_bytes()
    assert clean == saved
    assert clean.measurement != zygote(Authority().pem).measurement


def test_a_callers_secret_opens_only_with_the_briefing_of_its_request(host, provider):
    app = provider.deploy(host)
    function = host.handle(app._policy.app, "pay")
    card, pin = Secret("4242 ü"), Secret("1234", ["bank.example:8443"], ["body"])
    with Client(host, app, chip().root) as client:
        earlier = client.invoke("pay", card).value
        result = client.invoke("pay", {"card": card, "more": [Secret("4242 ü"), pin]})
    cipher = AESGCM(host.ask("briefing", function)[0][64:96])

    def open_handle(handle):
        sealed = bytes.fromhex(handle.removeprefix("wallet-input-"))
        assert int.from_bytes(sealed[:2]) == len(sealed) - 2
        return list(json.loads(cipher.decrypt(sealed[2:14], sealed[14:], None)).values())

    assert result.value["card"] == result.value["more"][0]
    assert [open_handle(handle) for handle in result.value["more"]] == [
        ["4242 ü", ["api.example.com:443"], ["header", "url", "body"]],
        ["1234", ["bank.example:8443"], ["body"]],
    ]
    # Neither their lengths nor their nonces tell two secrets apart.
    client = Client(host, app, chip().root)
    short, long = client.seal("pay", Secret("a")), client.seal("pay", Secret("a" * 20))
    assert len(short.data) == len(long.data)
    assert len({handle[17:41] for handle in result.value["more"]}) == 2
    with pytest.raises(WalletError, match="pay accepts 10000"):
        client.seal("pay", [Secret("a" * 4096)] * 2)
    with pytest.raises(InvalidTag):
        open_handle(earlier)
    result.receipt.verify(app, input=result.value, test_root=chip().root)
    with pytest.raises(WalletError, match="verify it without the input"):
        result.receipt.verify(app, input=card, test_root=chip().root)


@pytest.mark.parametrize("pattern", ["*:443", "*.example.com:443"])
def test_a_callers_secret_is_not_sent_where_it_has_no_bounds(host, pattern):
    tenant = Tenant(
        rule("plain", network=("*:443",)),
        rule("bound", secrets=True, network=("a.org:443",)),
        rule("anywhere", secrets=True, network=(pattern,)),
        rule(IO_FUNCTION, entry=False),
        chains=(Chain("both", (Step("plain", (0,)), Step("bound", (1,)))),),
    )
    tenant.authority = b"a certificate"
    client = tenant.deploy(host)
    with pytest.raises(WalletError, match="plain takes no secrets"):
        client.seal("plain", [Secret("x")])
    with pytest.raises(WalletError, match="give the secret its `hosts`"):
        client.seal("anywhere", [Secret("x")])
    assert client.invoke("anywhere", Secret("x", operations=["compare"])).value != "x"
    # A stage without an I/O trustlet cannot send it, so its hosts do not count.
    client.seal("both", Secret("x"))


@pytest.mark.parametrize(
    "text",
    [
        '{"$secret": "hunter2", "host": ["a.org"]}',
        '{"$secret": "hunter2", "hosts": "a.org"}',
        '{"$secret": "hunter2", "hosts": ["*"]}',
        '{"$secret": "hunter2", "operations": ["print"]}',
        '{"$secret": ["hunter2"]}',
        '{"$secrets": "hunter2"}',
        '{"$Secret": "hunter2"}',
        '{"$secret": "hunter2\\ud800"}',
        '{"$secret": "hunter2", "operations": ["sigv4"]}',
        '{"$secret": ""}',
        json.dumps({"$secret": "hunter2".ljust(4097)}),
    ],
)
def test_a_malformed_secret_in_json_is_refused_and_not_quoted(text):
    with pytest.raises(WalletError) as caught:
        json_values.parse_one(text, "events.json")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("text", ['{"$secret": "hunter2"', '{"card": {"": "hunter2"}}'])
def test_a_secret_that_the_command_line_has_spoilt_is_refused_and_not_quoted(text):
    with pytest.raises(click.UsageError) as caught:
        calls.read_events([text], [])
    assert "hunter2" not in str(caught.value)


def test_a_secret_in_json_is_one_that_does_not_print():
    event = json_values.parse_one('[{"$secret": "hunter2", "hosts": ["a.org"]}]', "events.json")
    assert event == [Secret("hunter2", ["a.org:443"])]
    assert str(event) == "[<Secret>]"


def test_an_old_receipt_needs_its_io_trustlet_in_the_app_file(host, provider, folder):
    with Client(host, provider.deploy(host), chip().root) as client:
        receipt = client.invoke("pay", 1).receipt
    # Which function may use which secret is part of the I/O trustlet's measurement.
    write(folder, {"wallet.toml": CONFIG.replace(', "SIGNER"]', "]")})
    receipt.verify(provider.deploy(host), test_root=chip().root)
    provider.app_file.unlink()
    host.restart()
    with pytest.raises(VerificationError, match="neither as current nor retired"):
        receipt.verify(provider.deploy(host), test_root=chip().root)
