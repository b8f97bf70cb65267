"""Serves `function.handler` with uvicorn and TLS. It runs in the guest, beside those two.

It ends at a DELETE, or after as many seconds as its last argument says.
"""

import importlib
import json
import os
import signal
import sys
from typing import Any

handler = importlib.import_module("function").handler


async def app(scope: dict[str, Any], receive: Any, send: Any) -> None:
    if scope["method"] == "DELETE":
        os._exit(0)
    body, more = b"", True
    while more:
        message = await receive()
        body, more = body + message["body"], message["more_body"]
    answer = json.dumps(handler(json.loads(body))).encode()
    headers = [(b"content-length", b"%d" % len(answer))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": answer})


if __name__ == "__main__":
    host, port, seconds = sys.argv[1:]
    signal.alarm(int(seconds))
    importlib.import_module("uvicorn").run(
        app,
        host=host,
        port=int(port),
        ssl_certfile="server.pem",
        loop="uvloop",
        http="httptools",
        ws="none",
        lifespan="off",
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=int(seconds),
    )
