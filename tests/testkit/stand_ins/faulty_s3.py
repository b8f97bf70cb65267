"""An S3 server on loopback that fails as a test tells it to."""

import hashlib
import os
import re
import socket
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit

from testkit.stand_ins.agent import serving

_NAMESPACE = 'xmlns="http://s3.amazonaws.com/doc/2006-03-01/"'


def own_aws_settings(monkeypatch, folder, **variables):
    """None of the user's credentials, files or proxies, and no metadata service."""
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    files = {"AWS_CONFIG_FILE": "config", "AWS_SHARED_CREDENTIALS_FILE": "credentials"}
    variables |= {name: str(folder / file) for name, file in files.items()}
    variables |= {"BOTO_CONFIG": str(folder / "boto"), "AWS_EC2_METADATA_DISABLED": "true"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def error(code, status):
    return status, f"<Error><Code>{code}</Code><Message>as the test asks</Message></Error>"


def listing(keys=(), more="<IsTruncated>false</IsTruncated>"):
    contents = "".join(f"<Contents><Key>{key}</Key></Contents>" for key in keys)
    return 200, f"<ListBucketResult {_NAMESPACE}><Name>b</Name>{more}{contents}</ListBucketResult>"


class FaultyS3:
    """`faults` has, by operation, what to answer the next requests with.

    A fault is a status and a body, or a function of the request that gives those, or None to have
    the request served.
    """

    def __init__(self):
        self.objects, self.uploads, self.faults, self.requests = {}, {}, {}, []
        self.keeps_conditions = True

    def answer(self, request):
        self.requests.append(request)
        fault = waiting.pop(0) if (waiting := self.faults.get(request.operation)) else None
        return (fault(request) if callable(fault) else fault) or self.serve(request)

    def serve(self, request):
        key, upload = request.key, request.query.get("uploadId")
        match request.operation:
            case "location":
                return 200, f"<LocationConstraint {_NAMESPACE}/>"
            case "list":
                return listing(k for k in self.objects if k.startswith(request.query["prefix"]))
            case "get" if key not in self.objects:
                return error("NoSuchKey", 404)
            case "get":
                data, asked = self.objects[key], request.headers["Range"]
                part = data[: int(asked.removeprefix("bytes=0-")) + 1] if asked else data
                return 206 if asked else 200, part, {"ETag": _tag(data)}
            case "delete":
                self.objects.pop(key, None)
                return 204, ""
            case "start":
                self.uploads[upload := os.urandom(8).hex()] = {}
                return 200, f"<Started {_NAMESPACE}><UploadId>{upload}</UploadId></Started>"
            case "part" | "abort" | "complete" if upload not in self.uploads:
                return error("NoSuchUpload", 404)
            case "part":
                self.uploads[upload][int(request.query["partNumber"])] = request.body
                return 200, "", {"ETag": _tag(request.body)}
            case "abort":
                del self.uploads[upload]
                return 204, ""
            case "put" | "complete" if self.keeps_conditions and not self._meets(request):
                return error("PreconditionFailed", 412)
            case "put":
                self.objects[key] = request.body
                return 200, "", {"ETag": _tag(request.body)}
            case "complete":
                data = b"".join(part for _, part in sorted(self.uploads.pop(upload).items()))
                self.objects[key] = data
                return 200, f"<Completed {_NAMESPACE}><ETag>{_tag(data)}</ETag></Completed>"

    def _meets(self, request):
        stored = self.objects.get(request.key)
        if "If-None-Match" in request.headers:
            return stored is None
        return request.headers["If-Match"] in (None, stored is not None and _tag(stored))


def _tag(data):
    return f'"{hashlib.sha256(data).hexdigest()[:32]}"'


def _operation(method, query):
    if "uploadId" in query:
        return {"PUT": "part", "POST": "complete", "DELETE": "abort"}[method]
    named = {"uploads": "start", "list-type": "list", "location": "location"}
    return next((named[name] for name in named if name in query), method.lower())


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        query = {name: values[0] for name, values in parse_qs(url.query, True).items()}
        scope = re.search(r"Credential=([^/]+)/\d+/([^/]+)/", self.headers["Authorization"])
        request = SimpleNamespace(
            operation=_operation(self.command, query),
            key=unquote(url.path).removeprefix("/bucket/"),
            query=query,
            headers=self.headers,
            user=scope[1],
            region=scope[2],
            body=self.rfile.read(int(self.headers.get("Content-Length", 0))),
        )
        status, body, *more = self.server.s3.answer(request)
        body = body.encode() if isinstance(body, str) else body
        headers = {"Content-Type": "application/xml", "Content-Length": len(body), **dict(*more)}
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_PUT = do_POST = do_DELETE = do_GET


@contextmanager
def faulty_s3(monkeypatch):
    """Meanwhile every host and port that this process connects to is that server."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.s3 = FaultyS3()
    own = [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", server.server_address)]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: own)
    with serving(server) as url:
        server.s3.url = f"{url}/bucket"
        yield server.s3
