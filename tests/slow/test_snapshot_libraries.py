"""Real libraries repeat nothing, and keep their whole start in the snapshot. It needs no VM."""

import json
import shutil

import pytest
from testkit.apps import write_wheel
from testkit.functions.host_harness import serve
from testkit.functions.snapshots import REQUESTS, built, quick, run, sorted_out
from wallet._lab.sebs import suite
from wallet._provider.builder import build

pytestmark = pytest.mark.timeout(1800)


def requiring(folder, source, requirements, settings=""):
    if requirements == "numpy<2":  # which has no wheel for later versions
        settings += '\nruntime = "python3.11"'
    return built(folder, source, settings, {"requirements.txt": "\n".join(requirements.split())})


@pytest.mark.parametrize("settings", ["", "preload = []", "warmup = 1"])
def test_object_ids_differ(tmp_path, settings):
    source = """
        from bson import ObjectId
        def handler(event, context): return str(ObjectId())[8:]  # without its time
    """
    assert len(set(quick(requiring(tmp_path, source, "pymongo", settings)))) == REQUESTS


NUMPY = """
    import copy, gc, pickle
    import numpy as np
    from numpy.random import *
    fresh = {kind.__name__: Generator(kind()) for kind in (MT19937, PCG64, Philox, SFC64)}
    fresh |= {"default": default_rng(), "legacy": RandomState(), "global": np.random}
    fresh |= {"spawned": default_rng(SeedSequence().spawn(1)[0])}
    same = {"seed": default_rng(1), "legacy seed": RandomState(1), "later": RandomState()}
    same |= {"jumped": Generator(PCG64(1).jumped()), "state": default_rng()}
    same |= {"pickled": pickle.loads(pickle.dumps(RandomState(2)))}
    same["later"].seed(3)
    same["state"].bit_generator.state = default_rng(4).bit_generator.state
    for name in ("default", "legacy", "MT19937", "Philox"):
        fresh[name].standard_normal(5001)
    sequence = SeedSequence()
    gc.freeze()
    def handler(event):
        drawn = {name: each.standard_normal() for name, each in (fresh | same).items()}
        assert drawn["seed"] == default_rng(1).standard_normal()
        return [drawn | {"sequence": default_rng(sequence.spawn(1)[0]).random()}, list(same)]
"""
numpies = pytest.mark.parametrize("numpy", ["numpy", "numpy<2"])


@numpies
@pytest.mark.parametrize("settings", ["", 'preload = ["numpy.random"]'])
def test_numpy_reseeds_only_what_has_no_seed(tmp_path, numpy, settings):
    results = quick(requiring(tmp_path, NUMPY, numpy, settings))
    (drawn, seeded), all_drawn = results[0], [each for each, _ in results]
    assert sorted_out(all_drawn) == (drawn.keys() - seeded, set(seeded))


@numpies
@pytest.mark.parametrize(
    "making",
    [
        "rng = Generator(PCG64().jumped())",
        "rng = copy.deepcopy(default_rng())",
        "rng = copy.deepcopy(RandomState())",
        "rng = RandomState(1); rng.seed(); rng.random()",
        "rng = RandomState(); rng.random(2_000_000)",
        "rng = Generator(SFC64()); rng.random()",
    ],
)
def test_an_unseeded_state_that_numpy_has_moved_does_not_repeat(tmp_path, numpy, making):
    source = f"import copy\nfrom numpy.random import *\n{making}\nhandler = lambda _: rng.random()"
    results, notices = run(requiring(tmp_path, source, numpy))
    assert len(set(results)) == REQUESTS
    assert all(notice.startswith("function.py:3 draws") for notice in notices)


@numpies
@pytest.mark.parametrize("settings", ["preload = []", 'preload = ["numpy.random"]'])
@pytest.mark.parametrize(
    "making", ["rng = RandomState(1); rng.set_state(get_state())", "rng = deepcopy(mtrand._rand)"]
)
def test_a_copy_of_numpys_global_generator_does_not_repeat(tmp_path, numpy, settings, making):
    source = f"""
        from copy import deepcopy
        from numpy.random import RandomState, get_state, mtrand, random
        random(9)
        {making}
        handler = lambda _: rng.random()
    """
    results, _ = run(requiring(tmp_path, source, numpy, settings))
    assert len(set(results)) == REQUESTS


@pytest.mark.parametrize(("seeding", "distinct"), [("", REQUESTS), ("torch.manual_seed(1)", 1)])
def test_torch_is_reseeded_unless_it_has_a_seed(tmp_path, seeding, distinct):
    source = f"""
        import torch
        {seeding}
        layer = torch.nn.Linear(2, 2)
        def handler(event): return torch.rand(2).tolist()
    """
    settings = 'debian = ["python3-torchvision"]\npreload = ["torchvision"]'
    assert len(set(map(tuple, quick(built(tmp_path, source, settings))))) == distinct


USES = {
    "pandas": """
        import pandas
        table = pandas.DataFrame({"a": range(1000), "b": ["x", "y"] * 500})
        table.groupby("b").sum().to_csv("/tmp/sums.csv")
        def handler(event): return table.sample(9)["a"].tolist()
    """,
    "pandas pyarrow scikit-learn": """
        import pandas, sklearn.linear_model
        table = pandas.DataFrame({"a": range(1000), "b": ["x", "y"] * 500})
        model = sklearn.linear_model.LinearRegression().fit(table[["a"]], table["a"])
        def handler(event): return model.predict(table.sample(9)[["a"]]).tolist()
    """,
    "onnxruntime": """
        import numpy, onnxruntime, onnxruntime.datasets
        model = onnxruntime.datasets.get_example("sigmoid.onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 2
        sessions = [onnxruntime.InferenceSession(model, each) for each in (None, options)]
        def handler(event):
            x = numpy.random.rand(3, 4, 5).astype("float32")
            return [float(each.run(None, {"x": x})[0].sum()) for each in sessions]
    """,
    "boto3": """
        import boto3, botocore.stub
        session = boto3.Session("id", "made-up key", region_name="eu-west-1")
        s3, table = session.client("s3"), session.resource("dynamodb").Table("table")
        def handler(event):
            s3.generate_presigned_url("get_object", {"Bucket": "bucket", "Key": "key"})
            return __import__("random").random()
    """,
    "fastapi mangum": """
        import random, fastapi, mangum, pydantic
        app = fastapi.FastAPI()
        class Item(pydantic.BaseModel):
            name: str = pydantic.Field(pattern="^[a-z]+$")
        @app.post("/")
        def post(item: Item): return random.random()
        adapter = mangum.Mangum(app)
        def handler(event, context):
            http = {"method": "POST", "path": "/", "sourceIp": "127.0.0.1"}
            event = {"version": "2.0", "requestContext": {"http": http}, "body": '{"name": "a"}'}
            event["headers"] = {"content-type": "application/json"}
            return float(adapter(event, context)["body"])
    """,
    "cryptography requests": """
        import requests
        from cryptography.hazmat.primitives.asymmetric import ec
        session = requests.Session()
        def handler(event):
            return ec.generate_private_key(ec.SECP256R1()).private_numbers().private_value
    """,
}


@pytest.mark.parametrize("requirements", USES)
@pytest.mark.parametrize("settings", ["", "warmup = 1"])
def test_a_common_library_keeps_its_snapshot(tmp_path, requirements, settings):
    if requirements.startswith("cryptography") and settings:
        settings += '\nsnapshot_safe = ["function.py:5"]'  # the warm-up makes a key
    results = quick(requiring(tmp_path, USES[requirements], requirements, settings))
    assert len(set(map(repr, results))) == REQUESTS


def test_a_key_that_openssl_makes_at_import_is_not_shared(tmp_path):
    source = """
        from cryptography.hazmat.primitives.asymmetric import ec
        key = ec.generate_private_key(ec.SECP256R1())
        def handler(event): return key.private_numbers().private_value
    """
    results, [notice] = run(requiring(tmp_path, source, "cryptography requests"))
    assert len(set(results)) == REQUESTS and notice.startswith("function.py:2 draws")


@pytest.mark.parametrize(
    "making", ["Keys()", "Keys.model_construct()", "TypeAdapter(Keys).validate_json('{}')"]
)
def test_a_default_that_pydantic_draws_at_import_is_not_shared(tmp_path, making):
    source = f"""
        import functools, os
        from pydantic import BaseModel, Field, TypeAdapter
        class Keys(BaseModel):
            key: bytes = Field(default_factory=functools.partial(os.urandom, 32))
        keys = {making}
        def handler(event): return keys.key
    """
    results, notices = run(requiring(tmp_path, source, "fastapi mangum"))
    assert len(set(results)) == REQUESTS
    assert [notice[:19] for notice in notices] == ["function.py:5 draws"]


def test_awss_own_package_of_hooks_works(tmp_path):
    source = """
        import snapshot_restore_py as aws
        calls = [aws.__file__.endswith("-packages/snapshot_restore_py.py")]
        aws.register_before_snapshot(calls.append, "before")
        aws.register_after_restore(calls.append, "after")
        def handler(event): return calls
    """
    results = quick(requiring(tmp_path, source, "snapshot-restore-py"))
    assert results == [[True, "before", "after"]] * REQUESTS


def with_ids(folder, top, result, settings="", uuid="11"):
    """A function that has `top` from its line 2 on."""
    source = "const [{ nanoid }, uuid] = [require('nanoid'), require('uuid')];\n"
    source += f"{top};\nexports.handler = () => ({result});"
    files = {"package.json": json.dumps({"dependencies": {"nanoid": "3", "uuid": uuid}})}
    return built(folder, source, settings, files)


VOUCHED = 'snapshot_safe = ["index.js:2"]'


def test_the_pools_of_uuid_and_nanoid_are_filled_again(tmp_path):
    result = "{ nanoid: nanoid(), uuid: uuid.v7().slice(-12) }"
    function = with_ids(tmp_path, "[nanoid(), uuid.v7()]", result, VOUCHED)
    assert sorted_out(quick(function))[0] == {"nanoid", "uuid"}


@pytest.mark.parametrize("making", ["nanoid()", "uuid.v6()", "uuid.v4({})"])
def test_an_id_that_the_import_takes_from_a_pool_is_not_shared(tmp_path, making):
    results, notices = run(with_ids(tmp_path, f"const id = {making}", "id.slice(-12)"))
    assert len(set(results)) == REQUESTS
    assert [notice[:16] for notice in notices] == ["index.js:2 draws"]


@pytest.mark.parametrize("uuid", ["9", "11"])
def test_uuid_shares_no_node_id_though_another_line_has_filled_its_pool(tmp_path, uuid):
    function = with_ids(tmp_path, "uuid.v4({});\nuuid.v1()", "uuid.v1().slice(-17)", VOUCHED, uuid)
    results, notices = run(function)
    assert len(set(results)) == REQUESTS
    assert [notice[:16] for notice in notices] == ["index.js:3 draws"]


@pytest.mark.parametrize(
    ("language", "name"),
    [(language, name) for language, names in suite.LANGUAGES.items() for name in names],
)
def test_sebs_keeps_its_snapshots(tmp_path, language, name):
    folder = shutil.copytree(suite.benchmark(name, language).folder, tmp_path / "app")
    results, log = serve(build(folder).functions[name], 0, options=["--trial"])
    assert results == [{"notices": []}], log


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    """Requirements of which `drawer` draws as it is imported, and `user` imports that."""
    folder = tmp_path_factory.mktemp("wheels")
    sources = {
        "clean": "import time\nSTARTED = time.time()",
        "drawer": "import os\nPOOL = os.urandom(9)",
        "user": "from drawer import POOL",
    }
    for name, source in sources.items():
        write_wheel(folder, name, source=source)
    return {"requirements.txt": "\n".join([f"--find-links {folder}", "--no-index", *sources])}


def test_a_preload_that_cannot_be_renewed_is_left_out_of_the_snapshot(tmp_path, packages):
    source = """
        import clean, user
        def handler(event): return {"pool": user.POOL, "started": clean.STARTED}
    """
    results, [notice] = run(built(tmp_path, source, files=packages))
    assert sorted_out(results) == ({"pool"}, {"started"})
    assert notice.startswith("drawer.py:2 draws") and "repeats the import" in notice
    vouched = built(tmp_path, source, 'snapshot_safe = ["drawer.py:2"]', packages)
    assert sorted_out(quick(vouched))[1] == {"pool", "started"}


def test_a_function_that_does_not_import_such_a_preload_keeps_its_snapshot(tmp_path, packages):
    source = """
        import time
        imported = time.time()
        def handler(event): return {"pool": __import__("drawer").POOL, "imported": imported}
    """
    results, [notice] = run(built(tmp_path, source, files=packages))
    assert sorted_out(results) == ({"pool"}, {"imported"})
    assert "is not preloaded" in notice
