"""The generators that only newer versions of Node.js have, or that one reaches by a side door."""

import pytest
from testkit.functions.gramine import on_both
from testkit.functions.snapshots import quick, run, sorted_out

pytestmark = on_both

DRAWS = """
    import { randomInt, randomUUID, webcrypto } from 'node:crypto';
    import * as crypto from 'node:crypto';
    import vm from 'node:vm';
    const [bare, other] = [0, 1].map(() => vm.createContext(vm.constants?.DONT_CONTEXTIFY));
    const draw = () => ({
      int: randomInt(2 ** 47),
      uuid: randomUUID(),
      web: (globalThis.crypto ?? webcrypto).randomUUID(),
      values: crypto.getRandomValues(Buffer.alloc(9)),
      bare: bare.Math?.random() ?? Math.random(),
      inBare: vm.runInContext('Math.random()', other),
      inNew: vm.runInNewContext('Math.random()', vm.constants?.DONT_CONTEXTIFY),
      chosen: vm.runInNewContext('Math.random()', { Math: { random: () => 4 } }),
    });
    draw();
    export const handler = draw;
"""


def test_each_generator_is_renewed_and_a_sandbox_keeps_its_own(built):
    results = quick(built({"index.mjs": DRAWS}, 'snapshot_safe = ["*"]'))
    assert sorted_out(results) == (set(results[0]) - {"chosen"}, {"chosen"})


@pytest.mark.parametrize("take", ["(crypto.randomUUIDv7 ?? crypto.randomUUID)()", "objectUrl()"])
def test_all_that_takes_from_the_pool_of_uuids_has_it_renewed(built, take):
    source = f"""
        const crypto = require('node:crypto');
        const objectUrl = () => URL.createObjectURL(new Blob([]));
        {take};
        exports.handler = () => ({{ own: {take}.slice(-12), uuid: crypto.randomUUID() }});
    """
    assert sorted_out(quick(built(source, 'snapshot_safe = ["*"]')))[0] == {"own", "uuid"}


@pytest.mark.parametrize(
    "draw",
    [
        "crypto.randomUUIDv7().slice(-12)",
        "crypto.getRandomValues(Buffer.alloc(9))",
        "globalThis.crypto.randomUUID()",
        "crypto.encapsulate(crypto.createPublicKey(KEY)).sharedKey",
    ],
)
def test_a_newer_draw_at_the_top_level_is_repeated(built, draw):
    key = "{ format: 'jwk', key: { kty: 'OKP', crv: 'X25519', x: 'C' + 'Q'.repeat(42) } }"
    source = f"const [crypto, KEY] = [require('node:crypto'), {key}];\nconst value = {draw};\n"
    function = built(f"{source}exports.handler = () => ({{ value }});", 'runtime = "nodejs24"')
    results, [notice] = run(function)
    assert sorted_out(results)[0] == {"value"} and notice.startswith("index.js:2 draws")


def test_loading_all_of_nodes_own_modules_keeps_the_snapshot(built):
    source = """
        process.removeAllListeners('warning');
        const unfit = /^_|repl|inspector|trace_events|test|sea$/;
        require('node:module').builtinModules.filter((name) => !unfit.test(name)).map(require);
        const agent = new (require('node:https').Agent)();
        const loaded = [new Headers(), require('node:tls').createSecureContext(), agent];
        const dns = require('node:dns');
        dns.setServers(dns.getServers());
        const early = [dns.promises, new dns.promises.Resolver(), new dns.Resolver()];
        const ask = (resolver) => resolver.resolve4('harness.test');
        exports.handler = () => Promise.all([early[0], early[1], new early[0].Resolver()].map(ask));
    """
    results, notices = run(built(source), ["--port", "9"])
    assert notices == []
    assert [[len(addresses) for addresses in each] for each in results] == [[1, 1, 1]] * 3
