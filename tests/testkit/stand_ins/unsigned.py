"""A provider's messages with no signature or key, which the stand-in for the device accepts."""

import hashlib
import runpy
from unittest import mock

import cbor2
from wallet._formats import messages, records
from wallet._formats.routing import route

from testkit.stand_ins.fake_device import APP_KEY, bundle, request

# By its name, the shape of each record, which a Record does not keep.
with mock.patch.object(records, "Record", lambda _, /, **shapes: shapes):
    _SHAPES = runpy.run_path(messages.__file__)


def _filled(shape, **values):
    """A value of a record's `shape`: zeros, but for `values`."""
    if isinstance(shape, dict):
        return {key: values.get(key, _filled(inner)) for key, inner in shape.items()}
    return [] if isinstance(shape, list) else bytes(shape) if isinstance(shape, int) else shape()


def _record(kind, **values):
    return getattr(messages, kind).encode(**_filled(_SHAPES[kind], **values))


def _signed(record):
    return cbor2.dumps(cbor2.CBORTag(18, [b"", {}, record, b""]))


class App:
    """Each release has a higher version than all that came before it. A roster has the latest."""

    def __init__(self, number, zygote):
        self.signer, self.zygote, self.version = bytes([number]) * 97, zygote, 6
        self.id = hashlib.sha384(self.signer).digest()

    def release(self, names, **options):
        self.version += 1
        return Release(self, names, **options)

    def roster(self, *releases, version=None):
        """With no release, it is a withdrawal."""
        listed = b"".join(release.digest for release in releases)
        version = version or self.version
        return _signed(_record("ROSTER", signer=self.signer, version=version, releases=listed))

    def deploy(self, node, names, *earlier, only=None, **options):
        release = self.release(names, **options)
        release.stage(node, only)
        node.load_policy(self.roster(release, *earlier))
        return release


class Release:
    """`rules` has the fields in which a function differs, and `chains` each one's functions."""

    def __init__(self, app, names, rules=None, chains=None, **fields):
        self.app, self.version, names = app, app.version, list(names)
        [shape] = _SHAPES["POLICY"]["functions"]
        self._rules = {
            name: _filled(shape, name=name, zygote=app.zygote, **(rules or {}).get(name, {}))
            for name in names
        }
        listed = [
            {
                "name": name,
                "entry": True,
                "stages": [{"function": names.index(each), "inputs": []} for each in stages],
            }
            for name, stages in (chains or {}).items()
        ]
        self._key = fields.pop("app_key", APP_KEY)
        fields |= {"functions": list(self._rules.values()), "chains": listed, "app_key": self._key}
        self._policy = _record("POLICY", signer=app.signer, version=app.version, **fields)
        self.digest = hashlib.sha384(self._policy).digest()
        self.file = _signed(_record("APP", policy=self._policy))

    def provision(self):
        return _signed(_record("PROVISION", policy=self._policy, version=self.app.version))

    def bundle(self, name, size=0):
        code = self._rules[name]["function"]
        return bundle(name, self.app.zygote, bytes(size), self.app.id, code, self._key)

    def request(self, name, body=b""):
        return request(name, body, self.app.id, self.digest)

    def stage(self, node, only=None):
        """As a provider does it, with only the bundles that the node lacks."""
        held = messages.HOLDINGS.decode(node.holdings(self.app.id), "holdings")["bundles"]
        node.load_policy(self.provision())
        for sealed in map(self.bundle, self._rules if only is None else only):
            if route(sealed).bundle not in held:
                node.add_function(sealed)
        node.add_app_file(self.app.id, self.file)
