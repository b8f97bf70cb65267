"""Describes a port's routes in OpenAPI 3.1."""

import re
from collections.abc import Sequence
from typing import Any

from wallet._agent.server import JSON, PARAMETERS, Endpoint
from wallet._formats import api

_ERRORS = {
    "409": "The release no longer serves, or the monitor has had this request before.",
    "422": "A message or image failed a check.",
    "429": "The node is busy. Nothing ran: try again after Retry-After.",
    "4XX": "The request is malformed, too long, or not allowed.",
    "500": "It may have run.",
    "503": "Nothing ran.",
}
_TOKENS = {
    "deployer": "A tenant's token, from `wallet tenant add`.",
    "operator": "The file `token` in the node's folder. It works on loopback only.",
}


def document(routes: Sequence[Endpoint]) -> dict[str, Any]:
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route)
    about = "The agent is not trusted: bodies are sealed or signed, and callers verify them."
    schemes = {
        name: {"type": "http", "scheme": "bearer", "description": text}
        for name, text in _TOKENS.items()
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Wallet node", "version": api.PREFIX[2:], "description": about},
        "paths": paths,
        "components": {"securitySchemes": schemes},
    }


def _operation(route: Endpoint) -> dict[str, Any]:
    responses = {"200": {"description": "Done.", "content": {kind: {} for kind in route.gives}}}
    for status, text in _ERRORS.items():
        headers = {api.ERROR_HEADER: {"schema": {"enum": [name for name, *_ in api.ERRORS]}}}
        if status == "429":
            headers["Retry-After"] = {"schema": {"type": ["integer"]}}
        content: dict[str, Any] = {JSON if route.json_errors else "text/plain": {}}
        responses[status] = {"description": text, "headers": headers, "content": content}
    operation: dict[str, Any] = {"summary": route.summary, "responses": responses}
    operation["parameters"] = [
        {
            "name": name,
            "in": "path",
            "required": True,
            "schema": {"type": "string", "pattern": f"^({PARAMETERS[name]})$"},
        }
        for name in re.findall("{(.*?)}", route.path)
    ]
    if route.limit:
        operation["requestBody"] = {
            "description": f"At most {route.limit} bytes.",
            "required": True,
            "content": {kind: {} for kind in route.takes},
        }
    if route.access != "anyone":
        operation["security"] = [{route.access: []}]
    return operation
