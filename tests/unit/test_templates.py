"""`wallet init` in a SAM or Serverless Framework project."""

import json
import time
import tomllib

import pytest
from testkit.apps import ECHO, wallet, write
from wallet._build import project
from wallet._build.templates import conversion, credentials
from wallet._errors import WalletError

SAM = """\
Transform: AWS::Serverless-2016-10-31
Parameters:
  Stage: {Type: String, Default: prod}
  Zones: {Type: CommaDelimitedList, Default: "a, b"}
  Open: {Type: String}
  Login: {Type: String, NoEcho: true, Default: hunter2hunter2}
  Stored: {Type: "AWS::SSM::Parameter::Value<String>", Default: /app/size}
Mappings:
  Sizes: {prod: {Memory: 2048}}
Conditions:
  IsProd: !Equals [!Ref Stage, prod]
  IsTest: !Not [!Condition IsProd]
Globals:
  Function:
    Runtime: python3.9
    Timeout: 3
    Environment:
      Variables: {VERSION: 1.10, LEVEL: common}
Resources:
  Orders:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: orders/
      Handler: src/app.handler
      MemorySize: !FindInMap [Sizes, !Ref Stage, Memory]
      Architectures: [arm64]
      Layers: [!Ref Shared]
      Policies: [AmazonS3FullAccess]
      VpcConfig: {}
      FunctionUrlConfig: {InvokeMode: RESPONSE_STREAM}
      LoggingConfig: {LogFormat: JSON}
      Events:
        Get: {Type: Api}
      Environment:
        Variables:
          LEVEL: !If [IsProd, quiet, loud]
          CODE: 007
          COUNTRY: NO
          ON: True
          TEXT: "é \\" \\\\ \\n#"
          NAME: !Sub ["${Stage}-${Zone}-${!Kept}", {Zone: !Select [1, !Ref Zones]}]
          JOINED: {"Fn::Join": [":", [!Ref "AWS::Partition", !Ref Stage]]}
          DROPPED: !If [IsTest, x, !Ref "AWS::NoValue"]
          TABLE: !Ref Table
          QUEUE: !GetAtt Queue.Arn
          OPEN: !Ref Open
          STORED: !Ref Stored
          LOGIN: !Sub "ada:${Login}"
          DB_PASSWORD: correct horse
          DATABASE_URL: postgres://ada:battery-staple@db/x
          _HANDLER: other
  Unused:
    Type: AWS::Serverless::Function
    Condition: IsTest
    Properties: {CodeUri: orders, Handler: src/app.handler}
  Boxed:
    Type: AWS::Serverless::Function
    Properties: {PackageType: Image}
  Old:
    Type: AWS::Serverless::Function
    Properties: {Runtime: java21, CodeUri: orders, Handler: "a.B::c"}
  Away:
    Type: AWS::Serverless::Function
    Properties: {CodeUri: ../other, Handler: app.handler}
  Table:
    Type: AWS::DynamoDB::Table
"""
SERVERLESS = """\
service: shop
custom: ${file(./custom.yml)}
params:
  default: {colour: red}
  dev: {colour: green}
x-common: &common
  timeout: ${self:custom.limits.${sls:stage}}
provider:
  name: aws
  runtime: nodejs20.x
  stage: ${opt:stage, 'dev'}
  region: eu-west-1
  environment:
    TABLE: ${self:service}-${self:provider.stage}
    COLOUR: ${param:colour}
    MODE: ${env:WALLET_TEST_MODE, "a, b}"}
    HOST: ${env:WALLET_TEST_MODE}
    API_KEY: ${env:SHOP_KEY}
    SIZE: ${ssm:/shop/size}
    URL: !Sub "https://${AWS::Region}.${AWS::URLSuffix}"
plugins: [serverless-offline]
package:
  exclude: ["*.json"]
  patterns: ["!tests/**", "!./data/**", "data/{keep,also}.csv"]
functions:
  list:
    <<: *common
    handler: ./src/api.routes.list
    memorySize: 512
    environment: {COLOUR: blue}
    events:
      - httpApi: GET /
  boxed:
    image: shop
"""


def convert(folder, name, text, files=None):
    result = conversion.convert(write(folder, {name: text, **(files or {})}) / name)
    return tomllib.loads(result.text), "\n".join(result.notes)


def test_a_sam_template_is_carried_over_and_the_rest_is_listed(tmp_path):
    write(tmp_path, {"template.yaml": SAM, "orders/src/app.py": ECHO})
    said = wallet("init", tmp_path).stderr
    text = (tmp_path / "wallet.toml").read_text()
    variables = {
        "AWS_LAMBDA_LOG_FORMAT": "JSON",
        "VERSION": "1.10",
        "LEVEL": "quiet",
        "CODE": "007",
    }
    variables |= {"COUNTRY": "NO", "ON": "true", "TEXT": 'é " \\ \n#', "NAME": "prod-b-${Kept}"}
    secrets = ["LOGIN", "DB_PASSWORD", "DATABASE_URL"]
    orders = {"path": "orders", "handler": "src/app.handler", "runtime": "python3.11"}
    orders |= {"memory": "2048M", "timeout": 60, "secrets": secrets}
    assert tomllib.loads(text) == {
        "version": 1,
        "functions": {"Orders": orders | {"env": variables | {"JOINED": "aws:prod"}}},
        "secrets": {name: {"readable": True} for name in secrets},
    }
    for value in ("hunter2", "correct horse", "battery-staple"):
        assert value not in text + said
    for words in (
        *("Get (Api)", "its layers", "its policies", "arm64", "VpcConfig", "streamed replies"),
        *("python3.9", "timeout of 3 s", "!Ref Table", "!GetAtt Queue.Arn", "Open, which has no"),
        *("Stored, which is in", "_HANDLER", "Unused is left out", "container images", "java21"),
        *("../other is outside", "Table (AWS::DynamoDB::Table)", "Wallet grants none"),
    ):
        assert words in said
        assert words in text
    assert [source.name for source in project.load(tmp_path).functions] == ["Orders"]
    assert {each.name for each in tmp_path.iterdir()} == {"orders", "template.yaml", "wallet.toml"}

    assert "exists already" in wallet("init", tmp_path, status=1).stderr
    assert (tmp_path / "wallet.toml").read_text() == text


def test_a_serverless_project_is_carried_over_without_this_machines_variables(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("WALLET_TEST_MODE", "this machine's")
    packed = [
        "custom.yml",
        "data/keep.csv",
        "src/a.json",
        "src/api.js",
        "src/serverless.yml",
        "src/tests/t.js",
    ]
    others = ["a.json", "data/big.csv", "tests/deep/t.js", ".serverless/shop.zip"]
    files = dict.fromkeys(packed + others, "") | {"custom.yml": "limits: {dev: 90}"}
    write(tmp_path, files | {"serverless.yml": SERVERLESS})
    said = wallet("init", tmp_path).stderr
    written = tomllib.loads((tmp_path / "wallet.toml").read_text())
    assert written["secrets"] == {"API_KEY": {"readable": True, "env": "SHOP_KEY"}}
    assert written["functions"]["list"]["env"] == {
        **{"AWS_REGION": "eu-west-1", "TABLE": "shop-dev", "COLOUR": "blue", "MODE": "a, b}"},
        "URL": "https://eu-west-1.amazonaws.com",
    }
    [source] = project.load(tmp_path).functions
    assert (source.handler, source.runtime.name) == ("src/api.routes.list", "nodejs22")
    assert (source.settings.memory, source.settings.timeout) == (512 << 20, 90)
    assert sorted(source.selection.files) == packed
    assert source.selection.left_out["tests"] == "excluded in wallet.toml"
    for words in ("httpApi", "serverless-offline", "${ssm:/shop/size}", "HOST", "container images"):
        assert words in said


def test_json_may_have_tabs_and_a_go_function_needs_no_handler(tmp_path):
    properties = {"CodeUri": "go", "Handler": "bootstrap", "Runtime": "provided.al2023"}
    properties |= {"MemorySize": 128, "Environment": {"Variables": {"A": 1.5, "B": True}}}
    template = {"Resources": {"F": {"Type": "AWS::Serverless::Function", "Properties": properties}}}
    text = json.dumps(template, indent="\t").replace("1.5", "1.50")
    written, notes = convert(tmp_path, "template.json", text, {"go/main.go": ""})
    expected = {"path": "go", "runtime": "provided", "memory": "256M"}
    assert written["functions"] == {"F": expected | {"env": {"A": "1.50", "B": "true"}}}
    assert "its build" not in notes


def _with(variable, more=""):
    return f"functions:\n  f:\n    handler: a.b\n    environment:\n      A: {variable}\n{more}"


_ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25))
_DOUBLING = "".join(f"a{n + 1}: ${{self:a{n}}}${{self:a{n}}}\n" for n in range(25))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("serverless.yml", "#" * (1 << 20) + "\n", "over the limit of 1 MiB"),
        ("serverless.yml", "[" * 500_000, "nested over 64 deep|nesting depth"),
        ("serverless.yml", "- " * 500_000, "nested over 64 deep"),
        ("serverless.json", "[" * 500_000, "nested over 64 deep"),
        ("serverless.yml", "a: &a [*a]", "nested over 64 deep"),
        ("serverless.yml", _ALIASES, "over 100,000 values"),
        ("serverless.yml", _with("${self:a}", "a: ${self:a}"), "form a circle"),
        ("serverless.yml", _with("${self:a25}", f"a0: 0123456789\n{_DOUBLING}"), "over 64 KiB"),
        ("serverless.yml", _with("${self:a25}", f"a0: ''\n{_DOUBLING}"), "steps to follow"),
        ("serverless.yml", "a: 1\nb: [\n", "line 3: not YAML"),
        ("serverless.yml", "a: 1\na: 2\n", "line 2: the key 'a' is there twice"),
        ("serverless.json", '{"a":\n,}', "line 2: not JSON"),
        ("serverless.yml", "", "has no function that Wallet can run"),
        ("serverless.yml", "functions: {f: {image: x}}", "does not run container images"),
        ("serverless.yml", "provider: {name: azure}", "another provider than AWS"),
        ("serverless.ts", "", "is a program"),
    ],
    ids=range(16),
)
def test_a_bad_template_is_refused_quickly(tmp_path, name, text, message):
    started = time.process_time()
    with pytest.raises(WalletError, match=message):
        convert(tmp_path, name, text)
    assert time.process_time() - started < 5


def test_a_template_runs_no_code_and_reads_nothing_outside(tmp_path):
    write(tmp_path, {"outside.yml": "a: private"})
    written, notes = convert(tmp_path / "app", "serverless.yml", _with("${file(../outside.yml):a}"))
    assert (written["functions"]["f"]["env"], "outside the project" in notes) == ({}, True)
    call = f"!!python/object/apply:os.mkdir ['{tmp_path}/made']"
    convert(tmp_path / "app", "serverless.yml", _with(call))
    assert not (tmp_path / "made").exists()


def test_a_credential_is_known_by_the_name_under_which_it_is_kept(tmp_path):
    text = _with("ada/${self:custom.dbPassword}", "custom: {dbPassword: hunter2}")
    sam = SAM.replace("Memory: 2048", "Memory: 2048, Token: hunter2")
    sam = sam.replace("CODE: 007", "A: !FindInMap [Sizes, prod, Token]")
    for written in (
        convert(tmp_path, "serverless.yml", text),
        convert(tmp_path, "template.yml", sam),
    ):
        assert ("A" in written[0]["secrets"], "hunter2" in str(written)) == (True, False)


def test_two_credentials_of_one_name_are_not_taken_for_the_same(tmp_path):
    text = "functions:\n" + "".join(
        f"  {name}: {{handler: a.b, environment: {{TOKEN: {value}}}}}\n"
        for name, value in (("f", "one"), ("g", "one"), ("h", "two"))
    )
    written, notes = convert(tmp_path, "serverless.yml", text)
    assert [each.get("secrets") for each in written["functions"].values()] == [["TOKEN"]] * 2 + [
        None
    ]
    assert "h: the variable TOKEN, which looks like a credential: another function has" in notes


def test_a_go_program_is_found_by_its_name_and_a_missing_boto3_is_named(tmp_path):
    text = """
        package: {patterns: ["!./**", "./bin/**"]}
        functions:
          go: {handler: bin/list, runtime: go1.x}
          py: {handler: app.handler, runtime: python3.13}
    """
    files = {"cmd/list/main.go": "", "app.py": "import json, boto3"}
    written, notes = convert(tmp_path, "serverless.yml", text, files)
    expected = {"path": "cmd/list", "handler": "bin/list", "runtime": "provided"}
    assert (written["functions"]["go"], "py: boto3" in notes) == (expected, True)


def test_snapstart_does_not_vouch_for_a_bootstrap(tmp_path):
    text = """
        Transform: AWS::Serverless-2016-10-31
        Resources:
          Go:
            Type: AWS::Serverless::Function
            Properties:
              {Runtime: provided.al2023, CodeUri: ., SnapStart: {ApplyOn: PublishedVersions}}
    """
    written, notes = convert(tmp_path, "template.yml", text, {"main.go": ""})
    assert "snapshot_safe" not in written["functions"]["Go"] and "Go: SnapStart" in notes


def test_a_templates_text_cannot_add_a_setting(tmp_path):
    text = _with("x", '    "x\\npublic = true\\n#": 1\n')
    assert convert(tmp_path, "serverless.yml", text)[0].keys() == {"version", "functions"}


@pytest.mark.parametrize(
    ("name", "value", "is_credential"),
    [
        ("apiKey", "abc", True),
        ("SMTP_PASS", "abc", True),
        ("PGPASSWORD", "abc", True),
        ("GITHUB_TOKEN", "abc", True),
        ("ID", "AKIA" + "A" * 16, True),
        ("CONNECTION", "Server=db;Password=abc", True),
        ("MAPS_KEY", "0a" * 16, True),
        *((name, "abc", True) for name in ("DB_PASSWORD_PROD", "DBPASS", "SECRET_KEY_BASE")),
        *((name, "abc", True) for name in ("ADMIN_PW", "BASIC_AUTH", "HASH_SALT")),
        ("REPOSITORY", f"https://{'0a' * 10}@git.example.com/", True),
        ("MAX_TOKEN", "4096", False),
        ("PRIMARY_KEY", "id", False),
        ("BYPASS", "abc", False),
        ("SECRET_NAME", "abc", False),
        ("DB_SECRET", "arn:aws:secretsmanager:eu-west-1:1:secret:db", False),
        ("MAX_TOKENS", "100", False),
        ("URL", "https://example.com:8080/@ada", False),
    ],
)
def test_credentials_are_told_from_settings(name, value, is_credential):
    assert credentials.is_in(name, value) == is_credential


def test_a_container_is_refused_by_name_and_a_template_points_to_init(tmp_path):
    write(tmp_path, {"Dockerfile": "FROM scratch", "app.py": ECHO})
    assert "container images" in wallet("init", tmp_path, status=1).stderr
    for path in (tmp_path, tmp_path / "Dockerfile"):
        with pytest.raises(WalletError, match="container images"):
            project.load(path)
    with pytest.raises(WalletError, match="container images"):
        project.load(write(tmp_path / "b", {"wallet.toml": "version = 1\nfunctions.f.image = 'x'"}))
    with pytest.raises(
        WalletError, match=r"`wallet init` writes wallet.toml from its template.yml"
    ):
        project.load(write(tmp_path / "c", {"template.yml": SAM}))
    wallet("init", tmp_path, "--plain")
    assert project.load(tmp_path).functions[0].name == "hello"


def test_init_hides_neither_a_bootstrap_nor_a_list_of_packages(tmp_path):
    for folder, file in ((tmp_path / "a", "bootstrap"), (tmp_path / "b", "pyproject.toml")):
        wallet("init", write(folder, {file: "#!/bin/sh\n"}))
        assert not (folder / "requirements.txt").exists()
    assert not (tmp_path / "a/function.py").exists()
    assert project.load(tmp_path / "a").functions[0].runtime.name == "provided"


def test_another_file_named_template_is_no_template(tmp_path):
    wallet("init", write(tmp_path, {"template.json": "{}"}))
    assert project.load(tmp_path).functions[0].name == "hello"
