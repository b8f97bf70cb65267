"""wallet.toml, requirements.txt and JSON events, as users write them."""

import json
import re

import pytest
from testkit.apps import ECHO, wallet, write
from wallet._attestation import Tcb
from wallet._build import project
from wallet._build.config import Config
from wallet._cli import json_values
from wallet._errors import WalletError

CONFIG = """\
version = 1
# memory = "in a comment"
[functions.first]
memory = "1.5 GiB"
exclude = [
    "timeout = 0",
]
[platform]
min_tcb = { snp = 8 }
[functions.second]
timeout = 2.5
"""


@pytest.mark.parametrize("spelling", [CONFIG, "\ufeff" + CONFIG.replace("\n", "\r\n")])
def test_settings_are_read_with_their_defaults(tmp_path, spelling):
    config = Config(write(tmp_path, {"wallet.toml": spelling.encode()}) / "wallet.toml")
    limits = {name: (f.memory, f.timeout) for name, f in config.functions.items()}
    assert limits == {"first": (3 << 29, 300), "second": (1 << 30, 2.5)}
    assert config.platform.min_tcb == Tcb(snp=8)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2", "line 1: version: this Wallet reads version 1"),
        ("version = 1", "", "line 1: version: the file must start with"),
        ("timeout = 2.5", "timout = 2", "line 11: functions.second.timout: unknown key; did you"),
        ("timeout = 2.5", "timeout = 0", "line 11: functions.second.timeout: it should be greater"),
        ("timeout = 2.5", "timeout = nan", "line 11: functions.second.timeout"),
        ("timeout = 2.5", "memory = 512", "line 11: functions.second.memory: 512 is not a size"),
        ("timeout = 2.5", "memory = 1G", "line 11: memory = 1G: not TOML"),
        ("timeout = 2.5", 'max_reply = "1G"', "line 11: functions.second.max_reply: 1G is not"),
        ("timeout = 2.5", 'memory = "17G"', "line 11: functions.second.memory: it is over the app"),
        ("timeout = 2.5", "processes = 65", "line 11: functions.second.processes: it should be"),
        ("timeout = 2.5", "warmup = [2020-01-01]", "line 11: functions.second.warmup: an event"),
        ("timeout = 2.5", "[limits]\nrequest = 1", "line 12: limits.request: unknown key; did you"),
        (
            "timeout = 2.5",
            '[chains]\nc = ["first"]',
            "line 12: chains.c: chains are up to 64 tables",
        ),
        ("timeout = 2.5", 'entry = "false"', "line 11: functions.second.entry"),
        ("timeout = 2.5", 'network = ["a.com:99999"]', "line 11: functions.second.network: 'a.com"),
        ("timeout = 2.5", 'debian = ["-o"]', "line 11: functions.second.debian: '-o' is not"),
        ("timeout = 2.5", 'handler = "function.py"', "line 11: functions.second.handler"),
        ("timeout = 2.5", 'handler = "main.go"', "line 11: functions.second.handler: "),
        ("timeout = 2.5", 'path = "nowhere"', "line 11: functions.second.path: "),
        ("timeout = 2.5", 'path = ".."', "line 11: functions.second.path: .. is outside"),
        ('"timeout = 0"', "7", "line 5: functions.first.exclude: it should be a valid string"),
        ("functions.second", 'functions."a b"', "line 10: functions.a b: 'a b' is not 1 to 64"),
        ("functions.second", "functions.first", "line 10: [functions.first]: not TOML"),
        ("functions.second", "function.second", "line 10: function: unknown key; did you mean"),
        ("version = 1", 'version = "1"', "line 1: version: the file must start with `version = 1`"),
        (
            "snp = 8",
            "snp =\xa08",
            "line 9: min_tcb = { snp =\xa08 }: not TOML: Invalid value, at a NO-",
        ),
        ("snp = 8", "snp = 256", "line 9: platform.min_tcb: snp must be"),
        ("snp = 8", "spn = 8", "line 9: platform.min_tcb: 'spn=8' is not"),
        ("min_tcb = { snp = 8 }", "monitors = []", "line 9: platform.monitors: it should have"),
        ("min_tcb = { snp = 8 }", 'monitors = ["ab"]', "line 9: platform.monitors: 'ab' is not"),
    ],
)
def test_a_mistake_names_its_line_and_key(tmp_path, old, new, message):
    write(tmp_path, {"wallet.toml": CONFIG.replace(old, new), "function.py": ECHO})
    with pytest.raises(WalletError, match=re.escape(f"wallet.toml, {message}")):
        project.load(tmp_path)


def test_a_product_may_be_in_any_case(tmp_path):
    text = CONFIG.replace("min_tcb = { snp = 8 }", 'product = "GENOA"')
    assert (
        Config(write(tmp_path, {"wallet.toml": text}) / "wallet.toml").platform.product == "Genoa"
    )


def test_init_keeps_what_is_there_and_its_comments_are_valid_settings(tmp_path):
    write(tmp_path, {"lambda_function.py": ECHO})
    wallet("init", tmp_path, "--function", "a.b")
    assert (tmp_path / "lambda_function.py").read_text() == ECHO
    assert project.load(tmp_path).functions[0].handler == "lambda_function.handler"
    assert "exists already" in wallet("init", tmp_path, status=1).stderr

    file = tmp_path / "wallet.toml"
    text = re.sub(r"(?m)^# (\w+ = |\[)", r"\1", file.read_text())
    file.write_text(text.replace("96 hex digits", "ab" * 48).replace("128 hex digits", "cd" * 64))
    config = Config(file)
    for table in (config.functions["a.b"], config.platform):
        assert table.model_fields_set == set(type(table).model_fields)
    assert [chain.name for chain in config.chains] == ["twice"]


CHAINS = """\
version = 1
[functions.a]
[functions.b]
max_object = "1M"
[functions.kept]
keep_state = true
[chains.pair]
stages = ["a", "b"]
entry = false
[chains.all]
stages = ["a", ["pair", "a"], ["a", "b"], "b"]
[limits]
max_object = "64M"
memory = "512M"
"""


def test_chains_are_flattened_and_the_app_s_limits_reach_its_functions(tmp_path):
    config = Config(write(tmp_path, {"wallet.toml": CHAINS}) / "wallet.toml")
    pair, whole = config.chains
    assert (pair.entry, whole.entry) == (False, True)
    assert [(step.function, *step.inputs) for step in whole.steps] == [
        ("a", 0), ("a", 1), ("b", 2), ("a", 1), ("a", 3, 4), ("b", 3, 4), ("b", 5, 6),
    ]  # fmt: skip
    limits = [(f.memory, f.max_object) for f in config.functions.values()]
    assert limits[:2] == [(512 << 20, 64 << 20), (512 << 20, 1 << 20)]
    assert (config.limits.memory, config.limits.requests) == (512 << 20, 256)


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ('["a", "pair"]', "8: chains.pair.stages: it makes a cycle: pair -> pair"),
        ('["a", "all"]', "11: chains.all.stages: it makes a cycle: pair -> all -> pair"),
        ('["a", "c"]', "8: chains.pair.stages: there is no function or chain c"),
        ('["a", ["a", "b"]]', "8: chains.pair.stages: it ends in a fan-out"),
        ('[["a"], "b"]', "8: chains.pair.stages: a fan-out has from 2 to 16 branches, not 1"),
        ('[["a", ["a", "b"]], "b"]', "8: chains.pair.stages: a branch is one name; for a"),
        ("[]", "8: chains.pair.stages: it should be a list of stages"),
        ('"a"', "8: chains.pair.stages: it should be a list of stages"),
        ('["a, b"]', "8: chains.pair.stages: 'a, b' is not the name of one function"),
        (str(["a"] * 28), "11: chains.all.stages: it runs more than 32 functions"),
        ('["kept"]', "7: chains.pair: kept keeps state, so it cannot be a stage of pair"),
        (
            '["a"]\n[chains.b]\nstages = ["a"]',
            "9: chains.b: the chain b has the name of a function",
        ),
        ('["a"]\n[chains.c]', "9: chains.c.stages: it is missing"),
        ('["a"]\nstage = 1', "9: chains.pair.stage: unknown key; did you mean stages?"),
    ],
)
def test_a_mistake_in_a_chain_names_its_line(tmp_path, stages, message):
    write(tmp_path, {"wallet.toml": CHAINS.replace('["a", "b"]', stages, 1)})
    with pytest.raises(WalletError, match=re.escape(f"wallet.toml, line {message}")):
        Config(tmp_path / "wallet.toml")


@pytest.mark.parametrize("wanted", ["owner/repo", "git+file:///a", "file:../a", "..", 1])
def test_a_dependency_that_could_run_code_at_build_time_is_refused(tmp_path, wanted):
    description = json.dumps({"dependencies": {"ok": "npm:@a/b@^1.2 || 3.x", "bad": wanted}})
    write(tmp_path, {"function.js": "", "package.json": description})
    with pytest.raises(WalletError, match=r"package\.json(: bad must be| is not a package)"):
        project.load(tmp_path)


def test_json_values_may_follow_each_other_and_hold_bytes():
    text = '{\n "a": {"$base64": "AP8="}\n}\r\n\r\n[1, 2.5]\n"x"\n'
    assert json_values.parse(text, "f") == [{"a": b"\0\xff"}, [1, 2.5], "x"]
    value = {"a": b"\0\xff", 1: None, (2, 3): "\n"}
    assert json_values.dump(value) == '{"a": {"$base64": "AP8="}, "1": null, "[2, 3]": "\\n"}'
    with pytest.raises(WalletError, match="two keys"):
        json_values.dump({1: 0, "1": 0})


@pytest.mark.parametrize(
    "text",
    ["", "007", "{'a': 1}", '{"a": 1, "a": 2}', '{"$base64": "!"}', "[" * 10**5, "1 2"],
    ids=lambda text: text[:20],
)
def test_a_bad_event_is_a_usage_error_before_anything_is_built(tmp_path, text):
    done = wallet("run", tmp_path, "--input", text, status=2)
    assert "Error: --input" in done.stderr
    assert len(done.stderr) < 400
