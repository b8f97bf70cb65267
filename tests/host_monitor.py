"""The monitor's real protocol code on the host, as a node whose functions are Python callables."""

import itertools
import os
import subprocess
import threading
from functools import cache

import cbor2
from amd_evidence import Forger
from rust_examples import example
from wallet import Client, VerificationError
from wallet._build import manifest
from wallet._protocol import crypto, provisioning
from wallet._protocol.app import Platform, issue
from wallet._protocol.evidence import Appraiser
from wallet._protocol.policy import Policy, Rule
from wallet._protocol.routing import route

MONITOR = crypto.digest(b"monitor")
# A real manifest, so that the tests of the monitor's core can load it: two chunks in one segment.
MANIFEST = b"".join(
    [
        manifest.PREFIX.pack(manifest.MAGIC, manifest.VERSION, 2),
        manifest.SEGMENT.pack(1 << 39, 2 * manifest.CHUNK_SIZE, 7, 0),
        bytes((manifest.SEGMENTS - 1) * manifest.SEGMENT.size),
        *(crypto.digest(bytes([fill]) * manifest.CHUNK_SIZE) for fill in (1, 2)),
    ]
)
ZYGOTE = crypto.digest(MANIFEST)
PLATFORM = Platform((MONITOR,))
RETURNED, FAILED, STOPPED = range(3)

_seeds = itertools.count(1 << 40, 1 << 40)


@cache
def chip():
    return Forger(ends=(2999, 2999, 2999))


def echo(data):
    return RETURNED, data, b"printed\n"


class HostMonitor:
    """`handler` turns an input into (status, output, logs). `inputs` lists what it was given."""

    def __init__(self, seed=None, measurement=MONITOR, report_fields=None):
        self.handler = echo
        self.inputs = []
        self.provisions = []
        self.bundles = {}
        self.zygotes = {}
        self._fields = {0x90: measurement, **(report_fields or {})}
        self._lock = threading.RLock()
        self._boot(seed)

    def _boot(self, seed=None):
        self._handles = {}
        self._process = subprocess.Popen(
            [example("driver"), str(next(_seeds) if seed is None else seed)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()
        assert self._process.returncode == 0, "the monitor's code panicked"

    def restart(self):
        self.__exit__()
        self._boot()

    def ask(self, command, *words):
        message = cbor2.dumps([command.encode(), *words])
        with self._lock:
            self._process.stdin.write(len(message).to_bytes(8) + message)
            self._process.stdin.flush()
            length = int.from_bytes(self._process.stdout.read(8))
            error, *answer = cbor2.loads(self._process.stdout.read(length))
        if error:
            raise VerificationError(error.decode())
        return answer

    def attest_monitor(self, nonce):
        [report_data] = self.ask("report_data", nonce)
        return self.ask("attest", nonce, chip().report({0x50: report_data, **self._fields}))[0]

    def certificates(self):
        return chip().certificates

    def load_policy(self, message):
        self.provisions.append(message)
        return self.ask("load_policy", message)[0]

    def add_zygote(self, image, measurement):
        self.zygotes[measurement] = image

    def add_function(self, bundle):
        where = route(bundle)
        self.bundles[where.app, where.name] = bundle
        self._handles.pop((where.app, where.name), None)

    def open_channel(self, message):
        return self.ask("open_channel", message)[0]

    def handle(self, app, name):
        """The function that the latest bundle of that name holds."""
        if (app, name) not in self._handles:
            bundle = self.bundles[app, name]
            self._handles[app, name] = self.ask("open_bundle", route(bundle).zygote, bundle)[0]
        return self._handles[app, name]

    def invoke(self, request):
        where = route(request)
        with self._lock:
            return self.run(self.handle(where.app, where.name), request)

    def run(self, handle, request):
        data, timeout = self.ask("open_request", handle, request)
        self.inputs.append(data)
        self.timeout_ms = int.from_bytes(timeout)
        status, output, logs = self.handler(data)
        return self.ask("seal_reply", status.to_bytes(8), output, logs)[0]


def archive(name):
    return f"the code of {name}".encode()


def rule(name, **limits):
    return Rule(name, ZYGOTE, crypto.digest(archive(name)), **limits)


def appraiser(node, platform=PLATFORM):
    return Appraiser(node, platform, chip().root)


class Tenant:
    """A provider taken apart, so that a test can do any of its steps wrongly."""

    def __init__(self, *rules):
        self.signer, self.key = crypto.generate_key(), crypto.generate_key()
        self.rules = rules or (rule("score"), rule("other"))
        self.storage_key = os.urandom(32)
        self.version = 1
        self.platform = PLATFORM
        self.previous = None

    @property
    def policy(self):
        signer, key = crypto.public_bytes(self.signer), crypto.public_bytes(self.key)
        return Policy(signer, self.version, key, self.rules)

    @property
    def app(self):
        return issue(self.signer, self.policy, self.platform, self.previous)

    def provision(self, node, monitor=None):
        monitor = monitor or appraiser(node, self.platform).attest()
        record = provisioning.provision(monitor, self.policy, self.key, self.storage_key)
        return crypto.sign(self.signer, record)

    def withdrawal(self, version):
        return crypto.sign(self.signer, provisioning.withdrawal(self.policy.signer, version))

    def bundle(self, listed, code=None):
        policy = self.policy
        return provisioning.bundle(policy.app, policy.app_key, listed, code or archive(listed.name))

    def deploy(self, node):
        node.load_policy(self.provision(node))
        for listed in self.rules:
            node.add_function(self.bundle(listed))
        return self.client(node)

    def client(self, node):
        return Client(node, self.app, chip().root)
