"""An issuer's published keys (JWKS): cached, and fetched at most once in each cool-down."""

import json
import math
import urllib.request
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import anyio
import jwt

from ...protocol.config.settings import IdentitySettings, is_loopback
from ...protocol.errors import Code, GovernorError
from ..runtime.callbacks import Callbacks
from ..runtime.clock import Clock

MAX_BYTES = 2**20

Keys = list[tuple[Mapping[str, Any], Any]]


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect could lead to plain HTTP, or to another host."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class KeySet:
    def __init__(self, settings: IdentitySettings, clock: Clock, callbacks: Callbacks) -> None:
        self._url = settings.jwt_jwks_url or ""
        self._lifetime = settings.jwt_jwks_cache_ms / 1000
        self._cooldown = settings.jwt_jwks_cooldown_ms / 1000
        self._clock = clock
        self._callbacks = callbacks
        self._fetching = anyio.Lock()
        self._keys: Keys = []
        self._valid_until = self._next_fetch = -math.inf

    async def matching(self, header: Mapping[str, Any], *, refetch: bool = False) -> list[Any]:
        if refetch or self._clock.steady() >= self._valid_until:
            await self._refresh()
        now = self._clock.steady()
        if now >= self._valid_until:
            raise GovernorError(
                Code.IDENTITY_INVALID,
                "no valid key set can be had from identity.jwt_jwks_url; see the log",
                retry_after=max(0, round(self._next_fetch - now, 3)),
            )
        return [
            key
            for entry, key in self._keys
            if header.get("kid") in (None, entry.get("kid"))
            and entry.get("alg") in (None, header["alg"])
        ]

    async def _refresh(self) -> None:
        async with self._fetching:
            began = self._clock.steady()
            if began < self._next_fetch:
                return
            try:
                self._keys = await self._callbacks.ask(
                    "the key set's fetch", Code.IDENTITY_INVALID, _signing_keys, self._fetch
                )
            except GovernorError:
                self._next_fetch = self._clock.steady() + self._cooldown
            else:
                self._valid_until, self._next_fetch = began + self._lifetime, began + self._cooldown

    def _fetch(self) -> Any:
        direct = is_loopback(urlsplit(self._url).hostname)
        proxies = urllib.request.ProxyHandler({} if direct else None)
        request = urllib.request.Request(self._url, headers={"User-Agent": "llm-governor"})
        opener = urllib.request.build_opener(proxies, _NoRedirects)
        try:
            with opener.open(request, timeout=self._callbacks.seconds) as response:
                return json.loads(response.read(MAX_BYTES))
        except urllib.error.HTTPError as error:
            error.close()
            raise


def _signing_keys(document: Mapping[str, Any]) -> Keys:
    """An empty set is an answer too: it withdraws every key."""
    keys: Keys = []
    for entry in document["keys"]:
        if entry.get("use", "sig") == "sig" and entry.get("kty") != "oct":
            try:
                keys.append((entry, jwt.PyJWK(entry).key))
            except (jwt.PyJWTError, ValueError):
                continue
    return keys
