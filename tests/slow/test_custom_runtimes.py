"""AWS's own runtime clients for Go, Rust and Python, unmodified, behind a `bootstrap`."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from testkit.apps import write
from testkit.functions.bootstraps import bootstrap
from testkit.functions.host_harness import serve
from testkit.stand_ins import loopback
from wallet import FunctionError, Provider
from wallet._build.firmware import CHECKOUT
from wallet._lab.bench.backend import Authority
from wallet._network import HOST_NAME, Network
from wallet._provider import builder

HANDLERS = Path(__file__).with_name("custom_runtimes")
SETTINGS = {
    "go": 'path = "go"',
    "rust": 'path = "rust"',
    "python": 'path = "python", handler = "app.handler", debian = ["python3"]',
}
VARIANTS = {"": "", "-vouched": ', snapshot_safe = ["bootstrap"]', "-kept": ", keep_state = true"}
VALUE = {"é": [2**53 + 1, -(2**70), 0.1, 1e300, None, True, "\0\n😀", "x" * 300_000]}
DRAW = {"do": "draw"}
SHELL = bootstrap(
    'answer -d "$(cat /tmp/event) and $DSN"',
    start='curl -sSf -o /dev/null -H "Authorization: $API_KEY" "https://$HOST/start"',
)
each_client = pytest.mark.parametrize("name", SETTINGS)


def run(*command, cwd):
    subprocess.run(["nice", *map(str, command)], cwd=cwd, check=True)


def config(more=""):
    tables = (
        f'{name}{suffix} = {{ runtime = "provided.al2023", {settings}{variant} }}\n'
        for name, settings in SETTINGS.items()
        for suffix, variant in VARIANTS.items()
    )
    return f'version = 1\nlogs = "caller"\n[functions]\n{"".join(tables)}{more}'


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    if not shutil.which("go"):
        pytest.skip("Go is not installed")
    folder = shutil.copytree(HANDLERS, tmp_path_factory.mktemp("custom") / "app")
    run("go", "mod", "tidy", cwd=folder / "go")
    target = CHECKOUT / "build/custom-runtimes"
    run("cargo", "build", "--quiet", "--target-dir", target, cwd=folder / "rust")
    shutil.copy(target / "debug/bootstrap", folder / "rust")
    pip = (sys.executable, "-m", "pip", "install", "--quiet", "--only-binary=:all:")
    run(*pip, "--python-version=3.11", "--target=.", "awslambdaric==4.2.3", cwd=folder / "python")
    return write(folder, {"wallet.toml": config()})


@pytest.fixture(scope="module")
def functions(sources):
    return builder.build(sources).functions


@each_client
def test_values_come_back_as_they_went(functions, name):
    assert serve(functions[name], {"value": VALUE})[0] == [VALUE]


@each_client
def test_the_context_has_the_id_the_arn_the_caller_and_the_time(functions, name):
    (result,), _ = serve(functions[name], {"do": "context"}, options=["--caller", "ada"])
    assert re.fullmatch(rf"[0-9a-f]{{32}} arn:aws:lambda:\S+:{name} ada", " ".join(result[:3]))
    assert 200 < result[3] <= 300


@each_client
def test_the_caller_learns_an_errors_type_alone(functions, name):
    told = serve(functions[name], {"do": "fail"}, options=["--public"])
    assert told == ([], "failed: OutOfStock\0\n")
    assert "failed: OutOfStock: private" in serve(functions[name], {"do": "fail"})[1]


@each_client
def test_two_requests_never_draw_the_same_numbers(functions, name):
    results, _ = serve(functions[name], DRAW, DRAW, DRAW)
    assert len({number for result in results for number in result}) == 6


@pytest.mark.parametrize("name", ["rust", "python"])
def test_a_client_that_speaks_the_restore_protocol_does_not_reseed(functions, name):
    """This is why the protocol alone does not move the snapshot."""
    vouched = functions[f"{name}-vouched"]
    (report,), _ = serve(vouched, None, options=["--trial"])
    assert "after-restore hooks" in report["notices"][0]
    (first, second), _ = serve(vouched, DRAW, DRAW)
    assert first == second


def test_a_go_program_lives_on_in_a_snapshot(functions):
    (first, second), _ = serve(functions["go-vouched"], DRAW, DRAW)
    assert first[0] == second[0]


@each_client
def test_kept_state_outlasts_an_error(functions, name):
    events = [{"do": "count"}, {"do": "fail"}, {"do": "count"}]
    assert serve(functions[f"{name}-kept"], *events, options=["--keep-state"])[0] == [1, 3]


def test_go_starts_again_after_a_panic(functions):
    events = [{"do": "count"}, {"do": "panic"}, {"do": "count"}]
    assert serve(functions["go-kept"], *events, options=["--keep-state"])[0] == [1, 1]


def test_a_body_that_go_could_not_finish_is_a_failure(functions):
    told = serve(functions["go"], {"do": "break off"}, options=["--public"])
    assert told == ([], "failed: OutOfStock\0\n")


def test_a_stream_is_refused_by_name(functions):
    results, log = serve(functions["go"], {"do": "stream"})
    assert (results, "failed: Wallet has no streamed replies" in log) == ([], True)


@pytest.mark.parametrize("name", ["python", "python-vouched"])
def test_python_runs_its_hooks_and_takes_bytes(functions, name):
    results, _ = serve(functions[name], {"do": "hooks"}, b"abc", {"do": "infinity"})
    assert results == [["before", "after"], b"cba", [float("-inf")]]


def test_go_is_built_alike_in_any_folder(sources, tmp_path):
    copy = shutil.copytree(sources / "go", tmp_path / "other name")
    first, second = (builder.build(it).functions["function"] for it in (sources / "go", copy))
    assert first.archive == second.archive


@pytest.fixture(scope="module")
def api(node):
    port, authority = Network.parse(node.network).host_ports[0], Authority()
    with loopback.echo_server(port, authority.server(HOST_NAME)) as seen:
        yield f"{HOST_NAME}:{port}", authority.pem, seen


@pytest.fixture(scope="module")
def folder(sources, api, tmp_path_factory):
    host, root, _ = api
    more = f"""
        fetcher = {{ path = "go", secrets = ["API_KEY"] }}
        shell = {{ path = "shell", secrets = ["API_KEY", "DSN"], env.HOST = "{host}" }}
        [chains.all]
        stages = ["go", ["rust", "go-vouched"], "shell"]
        [secrets.DSN]
        readable = true
        [secrets.API_KEY]
        hosts = ["{host}"]
        [tls]
        roots = ["root.pem"]
    """
    folder = shutil.copytree(sources, tmp_path_factory.mktemp("deployed") / "app")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("API_KEY", "the value of the key")
        patch.setenv("DSN", "a readable value")
        files = {"wallet.toml": config(more), "root.pem": root, "shell/bootstrap": SHELL}
        yield write(folder, files)


@each_client
def test_in_a_trustlet(client, name):
    assert client.invoke(name, {"value": VALUE}).value == VALUE
    first, second = (client.invoke(name, DRAW).value for _ in range(2))
    assert len({*first, *second}) == 4
    with pytest.raises(FunctionError) as raised:
        client.invoke(f"{name}-vouched", {"do": "fail"})
    assert raised.value.type == "OutOfStock"
    assert [client.invoke(f"{name}-kept", {"do": "count"}).value for _ in range(2)] == [1, 2]


def test_go_sends_a_secret_that_it_knows_by_its_handle(client, api):
    host, _, seen = api
    echoed = client.invoke("fetcher", {"do": "fetch", "url": f"https://{host}/"}).value
    assert seen[-1]["headers"]["authorization"] == "Bearer the value of the key"
    assert echoed["headers"]["authorization"].startswith("Bearer wallet-secret-")


def test_a_chain_ends_in_a_script_that_uses_its_secrets_as_it_starts(client, api):
    assert client.invoke("all", {"value": {"value": 1.5}}).value == "[1.5,1.5] and a readable value"
    assert api[2][-1]["headers"]["authorization"] == "the value of the key"


def test_a_deploy_says_where_each_snapshot_is_taken(node, folder, tmp_path, capfd):
    copy = shutil.copytree(folder, tmp_path / "app", ignore=shutil.ignore_patterns("wallet.app"))
    provider = Provider(copy, test_root=node.test_root, keys=tmp_path / "app.key")
    with node.remote() as remote:
        provider.deploy(remote)
        provider.withdraw(remote)
    said = dict(re.findall(r"(?s)about ([\w-]+):(.*?)(?=wallet: |\Z)", capfd.readouterr().err))
    assert "each request starts the bootstrap anew" in said["go"]
    assert "the snapshot is taken after the bootstrap's start" in said["rust-vouched"]
    assert "may yet start in a request" in said["shell"]
