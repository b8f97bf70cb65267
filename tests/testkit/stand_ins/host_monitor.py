"""The monitor's real protocol code on the host, as a node whose functions are Python callables."""

import itertools
import os
import subprocess
import threading
import time
from functools import cache

import cbor2
from wallet import Client, Unavailable, VerificationError
from wallet._attestation import launch, vmsa
from wallet._attestation.platform import Platform
from wallet._build.chains import flatten
from wallet._client.app import issue
from wallet._client.caller import certify
from wallet._client.evidence import Appraiser
from wallet._formats import crypto, manifest, messages
from wallet._formats.chain import Chain
from wallet._formats.outlines import outline
from wallet._formats.policy import Access, AppLimits, Policy, Rule
from wallet._formats.records import frame
from wallet._formats.routing import Route, route
from wallet._provider import provisioning, roster
from wallet.guest._calls import _REFUSALS
from wallet.guest._catalog import Catalog
from wallet.guest._device import Cause
from wallet.guest._records import Records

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
RETURNED, FAILED, STOPPED, HANDED_ON = range(4)
# As the monitor's core sorts the protocol's errors.
_CAUSES = {
    **dict.fromkeys(
        ("BundleUnknownApp", "ChannelUnknownApp", "RequestUnknownApp"), Cause.UNKNOWN_APP
    ),
    "RequestUnknownChannel": Cause.UNKNOWN_CHANNEL,
    "RequestWrongPolicy": Cause.STALE,
    **dict.fromkeys(
        ("CallerUnknown", "CallerUnproven", "CallerRevoked", "CallerNotAllowed"), Cause.CALLER
    ),
    **dict.fromkeys(("RequestReplayed", "RequestTooOld"), Cause.REPLAYED),
}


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


def imported(_name):
    return RETURNED, cbor2.dumps({"notices": []}), b""


class HostMonitor:
    """`handler` turns an input into (status, output, logs). `inputs` lists what it was given.

    For chains, `stage` does so with a function's name and event, and `ran` lists the names. For a
    trial, `importer` does so with the name, and `tried` lists those. Of a failure's output, what
    is up to its first NUL is for the caller. `contexts` has each request's id and caller.
    """

    def __init__(self, seed=None, measurement=MONITOR, report_fields=None):
        self.handler, self.inputs = echo, []
        self.stage, self.ran = trace, []
        self.importer, self.tried = imported, []
        self.contexts = []
        # What each request cites, how long it takes, and the guest's clock.
        self.reads, self.spent_ms = [], 0
        self.now_ms = lambda: time.time_ns() // 10**6
        # What was sent: provisions and rosters, each app's latest bundle of each name, and images.
        self.provisions, self.bundles, self.zygotes = [], {}, {}
        self._fields = {0x90: launch_of(measurement), **(report_fields or {})}
        self._lock = threading.RLock()
        self._boot(seed)

    def _boot(self, seed=None):
        self.catalog, self._records, self._handles = Catalog(), Records(), {}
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
        """The driver's answer. A number goes as 8 bytes."""
        words = (word.to_bytes(8) if isinstance(word, int) else word for word in words)
        message = cbor2.dumps([command.encode(), *words])
        with self._lock:
            self._process.stdin.write(len(message).to_bytes(8) + message)
            self._process.stdin.flush()
            length = int.from_bytes(self._process.stdout.read(8))
            error, why, *answer = cbor2.loads(self._process.stdout.read(length))
        if error:
            raise _REFUSALS.get(_CAUSES.get(error.decode()), VerificationError)(why.decode())
        return answer

    def attest_monitor(self, nonce):
        [report_data] = self.ask("report_data", nonce)
        return self.ask("attest", nonce, chip().report({0x50: report_data, **self._fields}))[0]

    def certificates(self):
        return chip().certificates

    def load_policy(self, message):
        with self._lock:
            self.provisions.append(message)
            [acknowledgement] = self.ask("load_policy", message, True)
            self.catalog.note(outline(message), message)
        return acknowledgement

    def holdings(self, app):
        with self._lock:
            return self.catalog.holdings(app)

    def unstage(self, app):
        with self._lock:
            self.catalog.unstage(app)

    def add_app_file(self, app, data):
        with self._lock:
            self.catalog.add_app_file(app, data)

    def app_file(self, app):
        with self._lock:
            return self.catalog.app_file(app)

    def place(self, app, policy, name):
        with self._lock:
            *_, missing = self.catalog.stages(Route(app, name, policy=policy))
            if missing and not self.catalog.serving(app):
                raise Unavailable("the app is not deployed here")
        return None if missing else self

    def journal(self, query):
        return self.ask("attest_journal", query)[0]

    def records(self, app, first):
        return self._records.page(app, first)

    def add_zygote(self, image, measurement):
        self.zygotes[measurement] = image

    def add_function(self, bundle):
        where = route(bundle)
        with self._lock:
            self.catalog.add_bundle(bundle)
            self.bundles[where.app, where.name] = bundle

    def open_channel(self, message):
        return self.ask("open_channel", message)[0]

    def handle(self, app, name, version=0):
        """The function in the latest bundle of that name, as that release, or the first, has it."""
        return self._load(self.bundles[app, name], version)

    def _load(self, bundle, version):
        return self.ask("open_bundle", route(bundle).zygote, version, bundle)[0]

    def invoke(self, request):
        """As an honest guest does it. `run` and `run_chain` leave every check to the monitor."""
        head = route(request)
        with self._lock:
            functions, version, missing = self.catalog.stages(head)
            if not functions or (missing and head.channel):
                raise Unavailable(f"the request needs {missing}, which is not deployed here")
            for function in functions:
                if function not in self._handles:
                    self._handles[function] = self._load(function.bundle, version)
            handles = {function.head.name: self._handles[function] for function in functions}
            if head.name in handles:
                return self.run(handles[head.name], request)
            return self.run_chain(handles, request)

    def open(self, request, *handles):
        """The first stage to run, the values by number, and the logs so far."""
        opened = self.ask("open_request", self.now_ms(), request, *handles)
        timeout, first, trial, id, caller, *parts = opened
        self.timeout_ms, self._trial = int.from_bytes(timeout), any(trial)
        self.contexts.append((id.hex(), caller.decode() or None))
        for read in self.reads:
            self.ask("cite", read)
        parts = dict(zip(parts[::2], parts[1::2], strict=True))
        logs = parts.pop(b"", b"")
        return int.from_bytes(first), {int.from_bytes(n): data for n, data in parts.items()}, logs

    def run(self, handle, request):
        _, values, _ = self.open(request, handle)
        if self._trial:
            self.tried.append(name := route(request).name)
            return self._reply(request, handle, 1, *self.importer(name))
        self.inputs.append(values[0])
        return self._reply(request, handle, 1, *self.handler(values[0]))

    def run_chain(self, handles, request):
        """What the monitor's core does, with `handles` by name and `stage` for the functions."""
        first, values, logs = self.open(request, *handles.values())
        plan = self.ask("stages")
        for position in range(first, len(plan) // 2):
            name, inputs = plan[2 * position].decode(), plan[2 * position + 1]
            if name not in handles:
                [live] = self.ask("live_values", position)
                self.ask("spend", self.spent_ms)
                self._record(request, HANDED_ON, 0, b"", logs)
                carried = (values[number] for number in live)
                return self.ask("seal_intermediate", position, logs, *carried)[0]
            taken = [cbor2.loads(values[number]) for number in inputs]
            self.ran.append(name)
            status, output, printed = self.stage(name, taken if len(taken) > 1 else taken[0])
            values[position + 1], logs = output, logs + printed
            if status != RETURNED:
                break
        return self._reply(request, handles[name], position + 1, status, output, logs)

    def _reply(self, request, handle, ran, status, output, logs):
        if status == RETURNED and len(output) > int.from_bytes(*self.ask("most", handle)):
            status, output = STOPPED, b"its output is over the policy's limit"
        public = output.find(b"\0") + 1
        self._record(request, status, public, output, logs)
        return self.ask("seal_reply", status, public, ran, output, logs)[0]

    def _record(self, request, status, public, output, logs):
        times = self.now_ms(), self.spent_ms
        if record := self.ask("seal_record", status, public, *times, output, logs)[0]:
            self._records.add(route(request).app, record)


def archive(name):
    return f"the code of {name}".encode()


def rule(name, **limits):
    return Rule(name, ZYGOTE, crypto.digest(archive(name)), **limits)


def chain(name, *stages):
    """The chain of `stages`, which are as in a wallet.toml."""
    functions = {each for stage in stages for each in ([stage] if type(stage) is str else stage)}
    return Chain(name, flatten(name, {name: stages}, functions, None))


def reply_with(request, status, ran, public, output, logs, proofs):
    """A reply of any contents, as whoever has the request's secret can seal it."""
    head = messages.REPLY.encode(nonce=bytes(32))
    outcome = messages.OUTCOME.encode(
        status=status, ran=ran, public=public, output=len(output), logs=len(logs)
    )
    key = request._schedule.derive(b"reply" + crypto.digest(head))
    return crypto.seal_stream(key, frame(outcome) + output + logs + proofs, frame(head))


def appraiser(node, platform=PLATFORM):
    return Appraiser(node, platform, chip().root)


class Tenant:
    """A provider taken apart, so that a test can do any of its steps wrongly.

    `version` is its policy's, and `issued` its latest roster's. A roster lists the policy, and
    after it those in `earlier`.
    """

    def __init__(self, *rules, chains=(), public=True, logs="caller"):
        self.signer, self.key, self.log_key = (crypto.generate_key() for _ in range(3))
        self.rules = rules or (rule("score"), rule("other"))
        self.chains, self.access = chains, Access(public, logs)
        self.version, self.issued = 1, 0
        self.platform = PLATFORM
        self.previous = None
        self.limits, self.authority = AppLimits(), b""
        self.earlier, self.revoked, self.secrets = [], [], {}
        # Each with the one epoch 0.
        self.storage_keys = (names := os.urandom(32)) + bytes(8) + names
        self.state_keys = bytes(8) + os.urandom(32)

    @property
    def policy(self):
        signer, key = crypto.public_bytes(self.signer), crypto.public_bytes(self.key)
        listed = self.rules, self.chains, self.limits, self.authority, self.access
        return Policy(signer, self.version, key, *listed)

    @property
    def app(self):
        return issue(self.signer, self.policy, self.platform, self.previous)

    def caller(self, name="alice", functions=(), trial=False):
        return certify(self.signer, name, functions, trial=trial)

    def provision(self, node, monitor=None, version=None):
        """For the roster `version`, by default the next."""
        monitor = monitor or appraiser(node, self.platform).attest()
        version = self.issued + 1 if version is None else version
        log_key = crypto.public_bytes(self.log_key)
        table = roster.Lineup((), self.secrets).table(self.key)
        record = provisioning.provision(monitor, version, self.policy, self.key, log_key, table)
        return crypto.sign(self.signer, record)

    def roster(self, policies=None, version=None):
        """By default the next. `revoked` has credentials."""
        self.issued = self.issued + 1 if version is None else version
        policies = [self.policy, *self.earlier] if policies is None else policies
        listed = tuple(roster.Listed(p.digest, p.version, (), p.access) for p in policies)
        revoked = [bytes.fromhex(caller.id) for caller in self.revoked]
        keys = self.key, self.storage_keys, self.state_keys
        lineup = roster.Lineup(listed, self.secrets)
        record = roster.encode(self.policy.signer, (self.issued,) * 2, lineup, revoked, *keys)
        return crypto.sign(self.signer, record)

    def withdrawal(self, version=None):
        return self.roster([], version)

    def bundle(self, listed, code=None):
        return provisioning.bundle(self.policy.app, self.key, listed, code or archive(listed.name))

    def stage(self, node, only=None):
        node.load_policy(self.provision(node))
        for listed in self.rules:
            if only is None or listed.name in only:
                node.add_function(self.bundle(listed))
        node.add_app_file(self.policy.app, bytes(self.app))

    def deploy(self, node, only=None, **options):
        self.stage(node, only)
        node.load_policy(self.roster())
        return self.client(node, **options)

    def client(self, node, **options):
        return Client(node, self.app, chip().root, **options)
