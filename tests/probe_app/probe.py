"""Reports what each part of a function's interface gives or raises, wherever it runs."""

import inspect
import io
import os

from wallet import objects, secrets, state

from . import nosql, storage

FILES, TABLES = storage.storage.get_instance(), nosql.nosql.get_instance()
PASSWORD, KEY = os.environ["PROBE_PASSWORD"], os.environ["PROBE_HMAC"]
PAIRS = [os.environ[f"PROBE_{name}"] for name in ("RS256", "ES256", "EDDSA")]
USER, ITEM = ("user", "a"), ("item", 1)


def outcome(function, *arguments, **options):
    try:
        return repr(function(*arguments, **options))
    except Exception as error:
        return f"{type(error).__name__}: {error}"


AT_IMPORT = [
    outcome(objects.create, 1),
    outcome(state.seal, b""),
    outcome(secrets.equal, "a", "a"),
]


def interface():
    found = {}
    for module in (objects, secrets, state):
        for name in module.__all__:
            member = getattr(module, name)
            is_error = isinstance(member, type)
            found[name] = str(member.__bases__ if is_error else inspect.signature(member))
    # Each version of Python gives a class other special names.
    for name, service in {"storage": FILES, "nosql": TABLES}.items():
        found[name] = [member for member in dir(service) if not member.startswith("__")]
    return found


def of_objects():
    id = objects.create(1 << 10)
    return [
        outcome(lambda: bytes(objects.get(id)[:2])),
        *(outcome(objects.create, length) for length in (-1, 1025, 1.0)),
        outcome(objects.get, 0),
        outcome(objects.input),
        outcome(objects.input, 1),
    ]


def of_state():
    sealed = state.seal(b"data")
    return [
        outcome(state.unseal, sealed),
        outcome(state.unseal, state.seal(b"", "name"), "name"),
        sealed == state.seal(b"data"),
        outcome(state.unseal, sealed, "code"),
        outcome(state.unseal, state.seal(b"", "code")),
        *(outcome(state.unseal, bad) for bad in (sealed[:-1], sealed + b"x", sealed[:9], b"")),
        outcome(state.seal, "text"),
        outcome(state.seal, b"", "other"),
    ]


def of_secrets(event):
    def verified(claims, **options):
        return outcome(secrets.verify_jwt, KEY, secrets.sign_jwt(KEY, claims), **options)

    token = secrets.sign_jwt(KEY, {"sub": "é", "a": [1]}, header={"kid": "1"})
    signed = [secrets.sign_jwt(key, {"sub": "a"}) for key in PAIRS]
    unknown = f"wallet-secret-{'f' * 32}"
    texts = (event["right"], event["wrong"], event["unfit"], "guess", PASSWORD, KEY, unknown)
    critical = secrets.sign_jwt(KEY, {}, header={"crit": []})
    tokens = (token, token[:-4] + "AAAA", token + "=", "a.b", "", critical, signed[0], PASSWORD)
    return [
        *(token, signed[0], signed[2]),  # ES256's differs each time
        *(outcome(secrets.equal, text, PASSWORD) for text in texts),
        outcome(secrets.equal, f"Bearer {PASSWORD}", "a"),
        outcome(secrets.equal, "a" * (32 << 10), "a"),
        outcome(secrets.equal, 1, "a").startswith("SecretError: invalid type"),
        *(outcome(secrets.sign_jwt, KEY, {}, name) for name in ("HS384", "HS512", "none")),
        *(outcome(secrets.sign_jwt, key, {}) for key in ("plain text", PASSWORD)),
        *(outcome(secrets.verify_jwt, KEY, each) for each in tokens),
        *(outcome(secrets.verify_jwt, key, each) for key in PAIRS for each in signed),
        outcome(secrets.verify_jwt, PAIRS[1], event["es256"]),
        *(outcome(secrets.verify_jwt, key, each, "shop") for key, each in event["public"]),
        *(verified({name: time}) for name in ("exp", "nbf") for time in (1, 1 << 40, "x", True)),
        *(
            verified(claims, audience=audience)
            for claims in ({}, {"aud": "a"}, {"aud": ["b", "a"]}, {"aud": None})
            for audience in (None, "a", "c")
        ),
        *(verified(claims, issuer="a") for claims in ({}, {"iss": "a"}, {"iss": "b"})),
    ]


def of_storage():
    return [
        outcome(FILES.download_stream, "bucket", "a/b"),
        outcome(FILES.upload_stream, "bucket", "a/b", io.BytesIO(b"data"), unique_name=False),
        outcome(FILES.download_stream, "bucket", "a/b"),
        outcome(FILES.sizes, "bucket", "a"),
        outcome(FILES.delete, "bucket", "a/b"),
        outcome(FILES.sizes, "bucket"),
        *(outcome(FILES.delete, "bucket", key) for key in ("k" * 2040, "/" * 22, "\0")),
        outcome(TABLES.get, "table", USER, ITEM),
        len(TABLES.update("table", USER, ITEM, {"n": 1})),
        outcome(TABLES.increment, "table", USER, ITEM, "n", 2),
        outcome(TABLES.insert, "table", USER, ITEM, {}, if_version=""),
        outcome(FILES.read, "bucket", "a/b", at_least="1" * 32),
        outcome(TABLES.query, "table", USER),
        outcome(TABLES.insert, "table", USER, ("item", 1.5), {}),
    ]


def handler(event, context):
    return {
        "context": [context.function_name, context.memory_limit_in_mb],
        "import": AT_IMPORT,
        "interface": interface(),
        "objects": of_objects(),
        "state": of_state(),
        "secrets": of_secrets(event),
        "storage": of_storage(),
    }
