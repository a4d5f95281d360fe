"""Serving the app to this machine only, behind a token."""

import hmac
import html
import os
import secrets
import signal
import socket
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

import uvicorn
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from ..admin import Admin, Principal
from ..protocol.config.settings import CompatApiSettings, is_loopback
from ..protocol.errors import Code, GovernorError
from .app import create_app
from .remote import error_reply

_MIN_TOKEN_CHARACTERS = 32


def _write_private(path: Path, text: str) -> Path:
    path.unlink(missing_ok=True)  # an earlier file may have a wider mode, or be a link
    with open(
        path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)
    ) as file:
        file.write(text)
    return path


def _listen(settings: CompatApiSettings, port: int) -> socket.socket:
    host = settings.listen.strip("[]")
    if not is_loopback(host):
        raise GovernorError(Code.CONFIG_INVALID, "compat_api.listen must be a loopback address")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        why = f"port {port} cannot be used ({getattr(error, 'strerror', error)}); choose another"
        raise GovernorError(Code.GOVERNOR_UNAVAILABLE, why) from None
    # asyncio leaves this unset on a socket made so, and each reply then waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def serve(
    admin: Admin,
    settings: CompatApiSettings,
    port: int,
    beside: Path,
    ready: Callable[[str, Path, Path], object],
) -> None:
    """Until Ctrl-C. `ready` gets the URL, the token's file, and a file that signs a browser in."""
    token = settings.token or secrets.token_urlsafe(32)
    if len(token) < _MIN_TOKEN_CHARACTERS:
        why = (
            f"compat_api.token needs {_MIN_TOKEN_CHARACTERS} "
            "characters; leave it out for a random one"
        )
        raise GovernorError(Code.CONFIG_INVALID, why)

    def owner(request: Request) -> Principal | None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        known = hmac.compare_digest(given.encode(), token.encode()) and scheme.lower() == "bearer"
        return admin.principal if known else None

    app = create_app(admin, owner, allowed_origin=settings.allowed_origin)

    async def local_only(scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        # The host's name too, or another site could point a name of its own at this port.
        local = (
            request.client
            and is_loopback(request.client.host)
            and is_loopback(request.url.hostname)
        )
        if local:
            return await app(scope, receive, send)
        status, body = error_reply(GovernorError(Code.FORBIDDEN, "only loopback is served"), admin)
        return await JSONResponse(body, status)(scope, receive, send)

    with _listen(settings, port) as listener:
        host, port = listener.getsockname()[:2]
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}/"
        # A file, since a URL on the command line or the screen would show the token to others.
        target = html.escape(f"{url}#token={quote(token, safe='')}")
        page = f'<meta http-equiv="refresh" content="0;url={target}">'
        private = [
            _write_private(beside.with_name(f"{beside.name}-console-{port}.{ending}"), text)
            for ending, text in (("token", token), ("html", page))
        ]
        # uvicorn raises the signal again, and by default that would skip the clean-up.
        earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            ready(url, *private)
            config = uvicorn.Config(
                local_only,
                interface="asgi3",
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                proxy_headers=False,
            )
            await uvicorn.Server(config).serve([listener])
        finally:
            signal.signal(signal.SIGTERM, earlier)
            for file in private:
                file.unlink(missing_ok=True)
