"""The monitor's real protocol code on the host, as a node whose functions are Python callables."""

import itertools
import os
import subprocess
import threading
from functools import cache

import cbor2
from wallet import Client, Unavailable, VerificationError
from wallet._attestation import launch, vmsa
from wallet._attestation.platform import Platform
from wallet._build.chains import flatten
from wallet._client.app import issue
from wallet._client.evidence import Appraiser
from wallet._formats import crypto, manifest, messages
from wallet._formats.chain import Chain
from wallet._formats.policy import AppLimits, Policy, Rule
from wallet._formats.records import frame
from wallet._formats.routing import outline, route
from wallet._provider import provisioning

from testkit.formats.amd_evidence import PATCHED, Forger
from testkit.rust_examples import example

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


def launch_of(firmware):
    """The launch digest of a VM with one vCPU, for the firmware with this measurement."""
    return launch._add_vmsa(launch._masked(firmware), vmsa.FIRST)


_seeds = itertools.count(1 << 40, 1 << 40)


@cache
def chip():
    return Forger(ends=(2999, 2999, 2999), **PATCHED)


def echo(data):
    return RETURNED, data, b"printed\n"


def trace(name, event):
    return RETURNED, cbor2.dumps({name: event}), f"{name}\n".encode()


class HostMonitor:
    """`handler` turns an input into (status, output, logs). `inputs` lists what it was given.

    For chains, `stage` does so with a function's name and event, and `ran` lists the names.
    """

    def __init__(self, seed=None, measurement=MONITOR, report_fields=None):
        self.handler = echo
        self.inputs = []
        self.stage = trace
        self.ran = []
        self.spent_ms = 0
        self._chains = {}
        self.provisions = []
        self.bundles = {}
        self.zygotes = {}
        self._fields = {0x90: launch_of(measurement), **(report_fields or {})}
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

    def restart(self, measurement=None):
        if measurement:
            self._fields[0x90] = launch_of(measurement)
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
        [acknowledgement] = self.ask("load_policy", message)
        found = outline(message)
        self._chains[found.app] = found.chains
        return acknowledgement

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
            names = self._chains.get(where.app, {}).get(where.name)
            if names is None:
                return self.run(self.handle(where.app, where.name), request)
            here = [name for name in names if (where.app, name) in self.bundles]
            if names[where.position] not in here:
                raise Unavailable(f"{names[where.position]} is not on this node")
            return self.run_chain({name: self.handle(where.app, name) for name in here}, request)

    def open(self, request, *handles):
        """The first stage to run, the values by number, and the logs so far."""
        timeout, first, *parts = self.ask("open_request", request, *handles)
        self.timeout_ms = int.from_bytes(timeout)
        parts = dict(zip(parts[::2], parts[1::2], strict=True))
        logs = parts.pop(b"", b"")
        return int.from_bytes(first), {int.from_bytes(n): data for n, data in parts.items()}, logs

    def run(self, handle, request):
        _, values, _ = self.open(request, handle)
        self.inputs.append(values[0])
        status, output, logs = self.handler(values[0])
        return self.ask("seal_reply", status.to_bytes(8), (1).to_bytes(8), output, logs)[0]

    def run_chain(self, handles, request):
        """What the monitor's core does, with `handles` by name and `stage` for the functions."""
        first, values, logs = self.open(request, *handles.values())
        plan = self.ask("stages")
        for position in range(first, len(plan) // 2):
            name, inputs = plan[2 * position].decode(), plan[2 * position + 1]
            if name not in handles:
                [live] = self.ask("live_values", position.to_bytes(8))
                self.ask("spend", self.spent_ms.to_bytes(8))
                carried = (values[number] for number in live)
                return self.ask("seal_intermediate", position.to_bytes(8), logs, *carried)[0]
            taken = [cbor2.loads(values[number]) for number in inputs]
            self.ran.append(name)
            status, output, printed = self.stage(name, taken if len(taken) > 1 else taken[0])
            values[position + 1], logs = output, logs + printed
            if status != RETURNED:
                break
        ran = (position + 1).to_bytes(8)
        return self.ask("seal_reply", status.to_bytes(8), ran, output, logs)[0]


def archive(name):
    return f"the code of {name}".encode()


def rule(name, **limits):
    return Rule(name, ZYGOTE, crypto.digest(archive(name)), **limits)


def chain(name, *stages):
    """The chain of `stages`, which are as in a wallet.toml."""
    functions = {each for stage in stages for each in ([stage] if type(stage) is str else stage)}
    return Chain(name, flatten(name, {name: stages}, functions, None))


def reply_with(request, status, ran, output, logs, proofs):
    """A reply of any contents, as whoever has the request's secret can seal it."""
    head = messages.REPLY.encode(nonce=bytes(32))
    outcome = messages.OUTCOME.encode(status=status, ran=ran, output=len(output), logs=len(logs))
    key = request._schedule.derive(b"reply" + crypto.digest(head))
    return crypto.seal_stream(key, frame(outcome) + output + logs + proofs, frame(head))


def appraiser(node, platform=PLATFORM):
    return Appraiser(node, platform, chip().root)


class Tenant:
    """A provider taken apart, so that a test can do any of its steps wrongly."""

    def __init__(self, *rules, chains=()):
        self.signer, self.key = crypto.generate_key(), crypto.generate_key()
        self.rules = rules or (rule("score"), rule("other"))
        self.chains = chains
        self.storage_key, self.state_key = os.urandom(32), os.urandom(32)
        self.version = 1
        self.platform = PLATFORM
        self.previous = None
        self.limits, self.authority = AppLimits(), b""

    @property
    def policy(self):
        signer, key = crypto.public_bytes(self.signer), crypto.public_bytes(self.key)
        return Policy(
            signer, self.version, key, self.rules, self.chains, self.limits, self.authority
        )

    @property
    def app(self):
        return issue(self.signer, self.policy, self.platform, self.previous)

    def provision(self, node, monitor=None):
        monitor = monitor or appraiser(node, self.platform).attest()
        record = provisioning.provision(
            monitor, self.policy, self.key, self.storage_key, self.state_key
        )
        return crypto.sign(self.signer, record)

    def withdrawal(self, version):
        return crypto.sign(self.signer, provisioning.withdrawal(self.policy.signer, version))

    def bundle(self, listed, code=None):
        return provisioning.bundle(self.policy.app, self.key, listed, code or archive(listed.name))

    def deploy(self, node, only=None):
        node.load_policy(self.provision(node))
        for listed in self.rules:
            if only is None or listed.name in only:
                node.add_function(self.bundle(listed))
        return self.client(node)

    def client(self, node):
        return Client(node, self.app, chip().root)
