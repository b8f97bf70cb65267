"""Popular libraries each do a small job in a trustlet, and the same job natively."""

import json

import pytest
from testkit.apps import write
from wallet._build import project
from wallet._lab.sebs import native

FUNCTION = """
    import hashlib, io, pathlib, re
    import numpy as np

    def handler(job):
        return globals()[job]()

    def threads():
        status = pathlib.Path("/proc/self/status").read_text()
        return int(re.search(r"Threads:\\s*(\\d+)", status)[1])

    def openblas():
        # Whole numbers, so that the product is exact however the work is shared out.
        from threadpoolctl import threadpool_info, threadpool_limits
        matrix = np.random.default_rng(0).integers(-9, 10, (256, 256))
        with threadpool_limits(4, "blas"):
            product = matrix.astype(float) @ matrix.T.astype(float)
            solved = np.linalg.solve(product + np.eye(256), product[0])
            pools = [pool for pool in threadpool_info() if pool["internal_api"] == "openblas"]
            assert {pool["num_threads"] for pool in pools} == {4} and threads() >= 4
        assert (product == matrix @ matrix.T).all()
        return [int(product.trace()), round(solved[0], 6)]

    def pandas():
        import pandas as pd
        hours = pd.date_range("2024-03-28", periods=24 * 7, freq="h", tz="Europe/Berlin")
        table = pd.DataFrame({"at": hours, "shop": list("abc") * 56, "sold": range(168)})
        table.to_csv("/tmp/sales.csv.gz", index=False)
        table = pd.read_csv("/tmp/sales.csv.gz")
        day = pd.to_datetime(table["at"], utc=True).dt.tz_convert("Europe/Berlin").dt.day
        return table.groupby([day, "shop"])["sold"].agg(["count", "sum"]).to_csv()

    def pillow():
        from PIL import Image, ImageDraw, ImageFilter
        picture = Image.radial_gradient("L").convert("RGB")
        ImageDraw.Draw(picture).text((20, 100), "Wallet", "red", font_size=48)
        picture, found = picture.filter(ImageFilter.GaussianBlur(2)).resize((96, 96)), {}
        for kind in ("JPEG", "PNG", "WEBP"):
            picture.save(file := io.BytesIO(), kind)
            found[kind] = hashlib.sha256(Image.open(file).tobytes()).hexdigest()
        return found

    def sklearn():
        from sklearn import cluster, datasets, ensemble
        flowers, kinds = datasets.load_iris(return_X_y=True)
        forest = ensemble.RandomForestClassifier(8, n_jobs=2, random_state=0)
        guesses = forest.fit(flowers[::2], kinds[::2]).predict(flowers[1::2])
        assert (guesses == kinds[1::2]).mean() > 0.9
        groups = cluster.KMeans(3, init=flowers[::50], n_init=1).fit_predict(flowers)
        return [guesses.tolist(), groups.tolist()]

    def cryptography():
        from cryptography.fernet import Fernet
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        from cryptography.hazmat.primitives.kdf.scrypt import Scrypt
        fernet = Fernet(Fernet.generate_key())
        key = Scrypt(b"salt", 32, 1024, 8, 1).derive(fernet.decrypt(fernet.encrypt(b"password")))
        sealed = AESGCM(key).encrypt(bytes(12), bytes(100_000), None)
        return Ed25519PrivateKey.from_private_bytes(key).sign(sealed).hex()
"""
APP = {
    "function.py": FUNCTION,
    "requirements.txt": "numpy\npandas\npillow\nscikit-learn\ncryptography\n",
    "wallet.toml": 'version = 1\nlogs = "caller"\n[functions.f]\ntimeout = 1800\n',
}
NATIVELY = "import function, json; print(json.dumps(function.handler(sys.argv[1])))"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("app"), APP)


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("job", ["openblas", "pandas", "pillow", "sklearn", "cryptography"])
def test_a_job_gives_its_native_result(client, folder, job):
    recipe = project.load(folder).functions[0].recipe
    expected = json.loads(native.python(recipe, folder, NATIVELY, job))
    result = client.invoke("f", job)
    assert result.value == expected
    assert "[wallet:" not in result.logs
