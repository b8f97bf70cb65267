"""Records signatures.json: what botocore and PyJWT make with handles, and with their values.

It needs the packages botocore, pyjwt and cryptography. The keys are made here, for these tests.
"""

import contextlib
import io
import json
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import botocore.session
import jwt
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials
from cryptography import x509
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.hashes import SHA256

HANDLES = [f"wallet-secret-{index:032x}" for index in range(2)]
VALUES = ["wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY", "sk-4eC39/HqLy+jWDarj"]
CLAIMS = {"aud": "shop", "exp": 99999999999, "iss": "bank", "nbf": 1, "sub": "ada"}
URL = "https://api.test"


class Caught(Exception):
    pass


def on_the_wire(request):
    url = urlsplit(request.url)
    lines = [f"{request.method} {request.url.split(url.netloc, 1)[1]} HTTP/1.1"]
    for name, value in {"Host": url.netloc, **request.headers}.items():
        if not name.lower().startswith(("user-agent", "amz-sdk-")):
            lines.append(f"{name}: {value.decode() if isinstance(value, bytes) else value}")
    body = request.body or ""
    body = body.read() if hasattr(body, "read") else body
    body = body.decode() if isinstance(body, bytes) else body
    if "Transfer-Encoding" in request.headers:
        body = f"{len(body):x}\r\n{body}\r\n0\r\n\r\n"
    return "\r\n".join([*lines, "", body])


def called(key, service, operation, token=None, **arguments):
    config = Config(s3={"addressing_style": "path"})
    client = botocore.session.get_session().create_client(
        service,
        "us-east-1",
        endpoint_url=URL,
        aws_access_key_id="AKIDEXAMPLE",
        aws_secret_access_key=key,
        aws_session_token=token,
        config=config,
    )
    caught = []

    def catch(request, **_):
        caught.append(on_the_wire(request))
        raise Caught

    client.meta.events.register("before-send", catch)
    with contextlib.suppress(Caught):
        getattr(client, operation)(**arguments)
    return caught[0]


def signed(key, url, headers=None, signer=SigV4Auth, body=None, params=None):
    request = AWSRequest("PUT" if body else "GET", url, headers, body, params)
    signer(Credentials("AKIDEXAMPLE", key), "service", "us-east-1").add_auth(request)
    return on_the_wire(request.prepare())


class WithoutHost(SigV4Auth):
    def headers_to_sign(self, request):
        headers = super().headers_to_sign(request)
        del headers["host"]
        return headers


class WithShortScope(SigV4Auth):
    def scope(self, request):
        return super().scope(request).removesuffix("/aws4_request")

    def credential_scope(self, request):
        return super().credential_scope(request).removesuffix("/aws4_request")

    def _sign(self, key, msg, hex=False):
        return key if msg == "aws4_request" else super()._sign(key, msg, hex)


def requests(key, other):
    item = {"Bucket": "bucket", "Key": "a b//../é+%~(1)"}
    return {
        "s3 get": called(key, "s3", "get_object", Range="bytes=0-9", **item),
        "s3 query": called(key, "s3", "list_objects_v2", Bucket="b", Prefix="a b/+=", MaxKeys=2),
        "s3 bare query": called(key, "s3", "create_multipart_upload", **item),
        "s3 trailer": called(key, "s3", "put_object", Body=io.BytesIO(b"data"), **item),
        "s3 spaces": called(
            key, "s3", "copy_object", CopySource="b/k", Metadata={"a": "b  c"}, **item
        ),
        "s3 token": called(key, "s3", "head_object", token=other, **item),
        "json body": called(
            key, "dynamodb", "get_item", TableName="table", Key={"k": {"S": other}}
        ),
        "form body": called(key, "sns", "publish", TopicArn="topic", Message=other),
        "encoded path": called(key, "lambda", "get_function", FunctionName="a:b"),
        "secret in path": called(key, "lambda", "get_function", FunctionName=other),
        "s3 body": signed(key, f"{URL}/b/k", signer=S3SigV4Auth, body=other),
        "odd path": signed(key, f"{URL}/a//b/./c/../d/?b=2&a=2&a=1&a-b="),
        "plus for a space": signed(key, f"{URL}/", params={"q": "a b+c"}),
        "signed encoding": signed(key, f"{URL}/", {"Accept-Encoding": "gzip"}),
    }


def tokens():
    cases = {}
    for name in ["HS256", "HS384", "HS512"]:
        cases[name] = {"key": name * 13, "by_handle": jwt.encode(CLAIMS, HANDLES[0], name)}
    for name, key in {
        "RS256": rsa.generate_private_key(65537, 2048),
        "ES256": ec.generate_private_key(ec.SECP256R1()),
        "EdDSA": ed25519.Ed25519PrivateKey.generate(),
    }.items():
        private = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
        public = key.public_key().public_bytes(
            pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo
        )
        cases[name] = {"key": private.decode(), "public": public.decode()}
    return {
        name: {**it, "token": jwt.encode(CLAIMS, it["key"], name)} for name, it in cases.items()
    }


def identity_providers():
    """For each algorithm a token, and its public key in each form in which one is published."""
    one = rsa.generate_private_key(65537, 2048)
    keys = {kind + size: one for kind in ("RS", "PS") for size in ("256", "384", "512")}
    keys |= {"ES256": ec.generate_private_key(ec.SECP256R1())}
    keys |= {"ES384": ec.generate_private_key(ec.SECP384R1())}
    keys |= {"EdDSA": ed25519.Ed25519PrivateKey.generate()}
    name, cases = x509.Name.from_rfc4514_string("CN=bank"), {}
    dates = datetime(2020, 1, 1), datetime(2021, 1, 1)
    for algorithm, key in keys.items():
        public = key.public_key()
        jwk = jwt.get_algorithm_by_name(algorithm).to_jwk(public, as_dict=True)
        jwk |= {"kid": "new", "alg": algorithm, "use": "sig"}
        certificate = x509.CertificateBuilder(name, name, public, 1, *dates).sign(one, SHA256())
        info = public.public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)
        cases[algorithm] = {
            "token": jwt.encode(CLAIMS, key, algorithm, {"kid": "new"}),
            "pem": info.decode(),
            "certificate": certificate.public_bytes(pem.Encoding.PEM).decode(),
            "jwk": json.dumps(jwk),
            "set": json.dumps({"keys": [{"kty": "unknown", "kid": "old"}, jwk]}),
        }
    return cases


def main():
    given, wanted = requests(*HANDLES), requests(*VALUES)
    # The I/O trustlet changes this header, and has to sign what it sends.
    wanted["signed encoding"] = signed(VALUES[0], f"{URL}/", {"Accept-Encoding": "identity"})
    chunks = {"X-Amz-Content-SHA256": "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"}
    recorded = {
        "versions": {"botocore": botocore.__version__, "pyjwt": jwt.__version__},
        "sigv4": {
            name: {"request": given[name], "signature": wanted[name].split("Signature=")[1][:64]}
            for name in given
        },
        "vanilla": signed(HANDLES[0], "https://example.amazonaws.com/"),
        "no host": signed(HANDLES[0], f"{URL}/", signer=WithoutHost),
        "short scope": signed(HANDLES[0], f"{URL}/", signer=WithShortScope),
        "chunks": signed(HANDLES[0], f"{URL}/", chunks),
        "claims": CLAIMS,
        "jwt": tokens(),
        "public": identity_providers(),
    }
    Path(__file__).with_name("signatures.json").write_text(json.dumps(recorded, indent=1) + "\n")


if __name__ == "__main__":
    then = datetime(2015, 8, 30, 12, 36, tzinfo=UTC)
    with mock.patch("botocore.auth.get_current_datetime", return_value=then):
        main()
