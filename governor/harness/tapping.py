"""Getting at the SDK client beneath a framework's model.

A framework drops parts of a provider's usage and errors, and builds its request out of our sight.
So its model is given a copy of its client, whose calls pass through an `Exchange`.
"""

from contextvars import ContextVar
from copy import copy
from functools import cache
from inspect import iscoroutinefunction
from types import TracebackType
from typing import Any, Self

from ..core.attempt import Attempt
from ..providers.apis import api_of
from ..providers.exceptions import STAINLESS
from ..providers.failures import understand
from .exchange import Exchange, raise_if_not_json

_current: ContextVar["Tap | None"] = ContextVar("llm_governor_tap", default=None)
_OMITTED = {"Omit", "NotGiven"}  # each SDK has its own pair


class Tap:
    """While it is entered, a call on a tapped client belongs to its attempt."""

    def __init__(self, attempt: Attempt, *, is_ours: bool = False) -> None:
        """`is_ours`: the governor wrote the request, so no parameter in it is a caller's."""
        self.exchange: Exchange | None = None
        """None until a call has passed through."""
        self._attempt, self._is_ours = attempt, is_ours

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        _current.reset(self._token)
        if isinstance(error, Exception):
            self.fail(error)

    def end(self, *, has_output: bool) -> bool:
        """The framework has read the whole reply. Raises if that is no answer.

        Returns False if no call passed through, so that only the framework can tell.
        """
        exchange = self.exchange
        if exchange is not None and exchange.is_stream:
            exchange.reader.has_output |= has_output
            exchange.catch_up()
            exchange.reader.end()
        return exchange is not None

    def salvage(self) -> Exception | None:
        """Report the usage of a stream that is left unfinished. Returns the error in it."""
        return self.exchange.salvage() if self.exchange else None

    def fail(self, error: Exception) -> None:
        """The framework raised this. Raises the provider's own failure, if it hid one."""
        if (own := self.salvage()) is not None and _is_providers(own):
            raise own from error
        if self.exchange is not None:
            raise_if_not_json(error)
            if self.exchange.is_stream and isinstance(error, ValueError) and own is None:
                self._attempt.output_so_far(1)  # the SDK raised at output that it could not parse

    def prepare(self, client: Any, options: Any, *, stream: bool) -> bool:
        """Change the SDK's `options` for one request. False unless it asks a model for a reply."""
        if options.method.lower() != "post" or (api := api_of(options.url)) is None:
            return False
        whole = {**options.json_data, **(options.extra_json or {})}
        body = {k: v for k, v in whole.items() if type(v).__name__ not in _OMITTED}
        exchange = self.exchange = Exchange(self._attempt, api, body)
        # A framework asks for the usage of a stream on its own behalf.
        ours = body.keys() if self._is_ours else ("stream_options",)
        options.json_data = exchange.fitted_body(client, changes={}, ours=ours)
        options.extra_json, options.max_retries = None, 0
        if not stream:
            options.post_parser = exchange.parser(options.post_parser)
        return True

    def listen_to(self, response: Any) -> None:
        """The HTTP response to a streamed call."""
        if "amazon.eventstream" in response.headers.get("content-type", ""):
            self.exchange = None  # Bedrock's frames are binary, so only the framework can tell
        elif self.exchange is not None:
            self.exchange.listen_to(response)


def _is_providers(error: Exception) -> bool:
    understood = understand(error, 0, own_timeout=False)
    return understood is not None and understood[0].is_providers


def _is_client(value: object) -> bool:
    return any(
        base.__name__ == "BaseClient" and base.__module__.partition(".")[0] in STAINLESS
        for base in type(value).__mro__
    )


@cache
def _tapped_class(base: Any) -> type:
    """A subclass, so that the copies that `with_options` makes are tapped too."""

    def request(client: Any, cast_to: Any, options: Any, stream: bool = False, **rest: Any) -> Any:
        client = vars(client).get("untapped", client)
        if tap := _current.get():  # only the classifier's call, which is never streamed
            tap.prepare(client, options, stream=stream)
        return base.request(client, cast_to, options, stream=stream, **rest)

    async def request_async(
        client: Any, cast_to: Any, options: Any, stream: bool = False, **rest: Any
    ) -> Any:
        client = vars(client).get("untapped", client)  # whose key may have been changed since
        tap = _current.get()
        is_reply = tap is not None and tap.prepare(client, options, stream=stream)
        result = await base.request(client, cast_to, options, stream=stream, **rest)
        if tap is not None and is_reply and stream:
            tap.listen_to(getattr(result, "http_response", None) or result.response)
        return result

    members = {"request": request_async if iscoroutinefunction(base.request) else request}
    return type(base.__name__, (base,), {**members, "is_tapped": True})


def tapped(value: Any) -> Any:
    """A tapped copy of an SDK's client, or of one of its resources. None for anything else.

    This file uses a resource's private `_client`, since nothing public leads back from one.
    """
    if not _is_client(value):
        owner = getattr(value, "__dict__", {}).get("_client")
        is_resource = type(value).__module__.partition(".")[0] in STAINLESS and _is_client(owner)
        return type(value)(tapped(owner)) if is_resource else None
    if getattr(value, "is_tapped", False):
        return value
    client = copy(value)  # `with_options` would lose some clients' credentials
    client.__class__ = _tapped_class(value.__class__)
    for name, member in vars(value).items():
        if getattr(member, "__dict__", {}).get("_client") is value:
            vars(client)[name] = type(member)(client)
    client.untapped = value
    return client


def refreshed(known: Any, live: Any) -> Any:
    """`known`, or a new copy if the `live` client or its connections have been replaced."""
    return known if known.untapped is live and known._client is live._client else tapped(live)
