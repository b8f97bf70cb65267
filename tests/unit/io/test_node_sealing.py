"""The Node.js zygote seals stored objects as the Python code does."""

import json
import random
import subprocess

from wallet._build import conda, npm
from wallet._build.rootfs import SOURCES
from wallet._sealed_store.sealing import CHUNK, Sealer

KEY, NAME = bytes(range(32)), ("object", "b", "é 🔑", "k")
VERSION = "0123456789abcdef" * 2
# Opens each object and seals its data again, or says why not.
RESEAL = """
const [module, key, path] = process.argv.slice(1);
const sealer = new (require(module).Sealer)(Buffer.from(key, 'hex'));
console.log(JSON.stringify(JSON.parse(require('fs').readFileSync(0)).map((stored) => {
  try {
    const { name, data, version } = sealer.open(path, Buffer.from(stored, 'hex'), 'it');
    return Buffer.concat(sealer.seal(name, data, version)).toString('hex');
  } catch (error) {
    return error.name;
  }
})));
"""


def test_each_opens_what_the_other_sealed_and_nothing_else():
    sealer, edge = Sealer(KEY), CHUNK - 256
    path = sealer.path(NAME)
    data = [random.Random(n).randbytes(n) for n in (0, 1, edge - 1, edge, edge + 1, 3 * CHUNK)]
    good = [b"".join(sealer.seal(NAME, [each], VERSION)) for each in data]
    bad = [good[-1][:length] for length in (0, 8, 20, 64, 68, 80, 64 + CHUNK + 16, -1)]
    bad += [good[0][:at] + bytes([good[0][at] ^ 3]) + good[0][at + 1 :] for at in range(64)]
    bad += [good[-1] + b"\0", b"".join(sealer.seal((*NAME[:-1], "other"), [], VERSION))]
    node = npm.install_node() / conda.PREFIX / "bin/node"
    command = [node, "-e", RESEAL, SOURCES / "node/sealing.js", KEY.hex(), path]
    given = json.dumps([each.hex() for each in (*good, *bad)])
    found = json.loads(subprocess.check_output(command, input=given, text=True))
    assert found[len(good) :] == ["IntegrityError"] * len(bad)
    for expected, stored in zip(data, found, strict=False):
        name, pieces, version, _ = sealer.open(path, iter([bytes.fromhex(stored)]), "it")
        assert (name, b"".join(pieces), version) == (NAME, expected, VERSION)
