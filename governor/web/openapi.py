"""The OpenAPI description, from the admin methods' own signatures."""

from functools import cache
from importlib.metadata import version
from inspect import Parameter
from types import NoneType
from typing import Any

from ..admin.access import METHODS, Method, json_types
from ..protocol.errors import Code

_NAMES = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    dict: "object",
    NoneType: "null",
}
_TEXT = {"type": "string"}
_ERROR = {
    "type": "object",
    "required": ["error"],
    "properties": {
        "error": {
            "type": "object",
            "required": ["code", "message", "request_id"],
            "properties": {
                "code": {"enum": [code.value for code in Code]},
                "message": _TEXT,
                "request_id": _TEXT,
            },
        }
    },
}


def _content(schema: dict[str, Any]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}


def _operation(name: str, method: Method) -> dict[str, Any]:
    everything = method.signature.parameters.values()
    named = [p for p in everything if json_types(p.annotation) - {NoneType}]
    body = {
        "type": "object",
        "properties": {
            p.name: {"type": sorted(_NAMES[kind] for kind in json_types(p.annotation))}
            | ({} if p.default is p.empty else {"default": p.default})
            for p in named
        },
        "required": [p.name for p in named if p.default is p.empty],
        "additionalProperties": any(p.kind is Parameter.VAR_KEYWORD for p in everything),
    }
    return {
        "operationId": name,
        "summary": method.summary,
        "description": f"Needs the capability `{method.capability}`.",
        "requestBody": _content(body),
        "responses": {
            "200": {"description": "The method's result", **_content({})},
            "default": {
                "description": "A refusal",
                **_content({"$ref": "#/components/schemas/Error"}),
            },
        },
    }


@cache
def describe() -> dict[str, Any]:
    return {
        "openapi": "3.1.0",
        "info": {"title": "llm-governor", "version": version("llm-governor")},
        "servers": [{"url": "."}],
        "security": [{"token": []}],
        "paths": {
            f"/api/{name}": {"post": _operation(name, m)} for name, m in METHODS.items() if m.remote
        },
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": {"Error": _ERROR},
        },
    }
