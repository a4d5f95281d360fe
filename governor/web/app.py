"""`POST api/<method>` for each admin method, and the console's files."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from inspect import isawaitable
from typing import Any

import orjson
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from ..admin import Admin, Principal
from ..admin.access import METHODS
from ..protocol.errors import Code, GovernorError
from ..protocol.logs import log_fault
from . import openapi
from .console_files import console_file
from .remote import MAX_BODY_BYTES, Rejected, arguments_of, error_reply

Resolver = Callable[[Request], Principal | Awaitable[Principal | None] | None]


def create_app(
    admin: Admin, resolve_principal: Resolver, *, allowed_origin: str | None = None
) -> Starlette:
    """Mount it anywhere, on the governor's event loop.

    `resolve_principal` says who sent a request, or None for nobody whom you know.
    """
    if allowed_origin is not None and ("*" in allowed_origin or "://" not in allowed_origin):
        why = "allowed_origin must be one origin, such as https://ops.example.com"
        raise GovernorError(Code.CONFIG_INVALID, why)

    async def call(request: Request) -> Response:
        try:
            found = resolve_principal(request)
            principal = await found if isawaitable(found) else found
            if not isinstance(principal, Principal):
                raise GovernorError(Code.UNAUTHORIZED, "the request has no valid credentials")
            if (name := request.path_params["method"]) not in METHODS or not METHODS[name].remote:
                raise Rejected(404, "there is no such method; see openapi.json")
            return _json(await admin.acting_as(principal).call(name, await _arguments(request)))
        except GovernorError as error:
            status, document = error_reply(error, admin)
        except Exception as error:
            failure = GovernorError(Code.GOVERNOR_UNAVAILABLE, "the request failed; see the log")
            status, (_, document) = 500, error_reply(failure, admin)
            log_fault("an HTTP request failed", error, document["error"]["request_id"])
        return _json(document, status)

    async def description(request: Request) -> Response:
        return _json(openapi.describe())

    async def console(request: Request) -> Response:
        if (file := console_file(request.path_params["name"])) is None:
            return Response(status_code=404)
        return Response(file["content"], headers=file["headers"])

    routes = [
        Route("/api/{method}", call, methods=["POST"]),
        Route("/openapi.json", description),
        Route("/{name:path}", console),
    ]
    cors = Middleware(
        CORSMiddleware,
        allow_origins=[allowed_origin or ""],
        allow_methods=["POST"],
        allow_headers=["authorization"],
    )
    return Starlette(routes=routes, middleware=[cors] if allowed_origin else [])


def _json(document: object, status: int = 200) -> Response:
    headers = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
    if status == 401:
        headers["www-authenticate"] = "Bearer"
    return Response(orjson.dumps(document), status, headers, "application/json")


async def _arguments(request: Request) -> dict[str, Any]:
    # No other site's form can send this type, so a host that logs in by cookie is safe too.
    kind = request.headers.get("content-type", "").partition(";")[0]
    if kind.strip().lower() != "application/json":
        raise Rejected(415, "send content-type: application/json")
    body = bytearray()
    try:
        async with aclosing(request.stream()) as parts:
            async for part in parts:
                body += part
                if len(body) > MAX_BODY_BYTES:
                    break
    except ClientDisconnect:
        raise Rejected(400, "the body was cut short") from None
    return arguments_of(body)
