"""Shell scripts that speak Lambda's Runtime API."""

from textwrap import dedent

# `next` sets $id, and leaves the event and its headers in files. `post ROUTE ARGUMENT...` calls
# curl, and `answer` does so for the current request.
_START = r"""#!/bin/sh
set -euo pipefail
api="http://$AWS_LAMBDA_RUNTIME_API/2018-06-01/runtime"
function next() {
    curl -sSf -D /tmp/headers -o /tmp/event "$api/invocation/next"
    id=$(grep -Fi Lambda-Runtime-Aws-Request-Id /tmp/headers | tr -d '[:space:]' | cut -d: -f2)
}
function post() { curl -sS -o /tmp/reply -w '<%{http_code}>' "$api/$1" "${@:2}"; }
function answer() { post "invocation/$id/response" "$@"; }
"""


def bootstrap(each="answer --data-binary @/tmp/event", start=""):
    """One that runs `start`, and then `each` for every event."""
    return f"{_START}{dedent(start)}\nwhile true; do\nnext\n{dedent(each)}\ndone\n"
