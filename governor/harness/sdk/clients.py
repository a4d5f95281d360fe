"""The governed client that a caller holds, and the proxy through which its calls pass."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, NoReturn, Protocol, Self, TypeVar

from ... import blocking
from ...core.attempt import Attempt
from ...core.session import Session
from ...protocol.errors import ProviderError
from ...protocol.host import AuxiliaryCall
from ..tapping import Tap, tapped
from .calls import SESSION_SELECTION, Call, Clients, ForModel, is_shorter
from .connections import keep_apart_after_fork
from .description import Sdk

Create = TypeVar("Create", covariant=True)
Parse = TypeVar("Parse", covariant=True)
Stream = TypeVar("Stream", covariant=True)

_OPTIONS_FOR_ALL = {"timeout", "max_retries", "default_headers", "default_query", "http_client"}

Completer = Callable[[Attempt, AuxiliaryCall], Awaitable[str]]
"""An async `Harness.complete`."""


class GovernedClient:
    """Has only the methods that it governs, so that no call slips past the ledger."""

    def __init__(self, proxy: "ClientProxy") -> None:
        self._proxy = proxy

    def with_options(self, **options: Any) -> Self:
        """As the SDK's own, on each of the real clients."""
        return type(self)(self._proxy.with_options(options))

    if not TYPE_CHECKING:  # so that a type checker objects too

        def __getattr__(self, name):
            raise AttributeError(
                f"{name} is not governed; if it generates no text, use your own client"
            )


class _Resource(Protocol[Create, Parse, Stream]):
    @property
    def create(self) -> Create: ...

    @property
    def parse(self) -> Parse: ...

    @property
    def stream(self) -> Stream: ...


class Methods(Generic[Create, Parse, Stream]):
    """A resource's `create`, `parse` and `stream`, with the SDK's own signatures.

    At run time `model` may be left out, and the session's selection then applies.
    """

    def __init__(self, resource: _Resource[Create, Parse, Stream]) -> None:
        self.create: Create = _with_optional_model(resource.create)
        self.parse: Parse = _with_optional_model(resource.parse)
        self.stream: Stream = _with_optional_model(resource.stream)


def _with_optional_model(method: Any) -> Any:
    return partial(method, model=SESSION_SELECTION)


class ClientProxy:
    """What an SDK's resource takes for its client. Its `post` runs the attempt loop."""

    def __init__(
        self,
        sdk: Sdk,
        session: Session | blocking.Session,
        clients: Mapping[str, object],
        *,
        for_model: ForModel | None = None,
        own_timeout: bool = False,
    ) -> None:
        if not isinstance(session, Session | blocking.Session):
            raise TypeError("govern() takes a session first, from governor.session()")
        self.is_blocking = isinstance(session, blocking.Session)
        self.clients = _bare_clients(sdk, clients, is_blocking=self.is_blocking)
        self._sdk, self._session = sdk, session
        self._clients = Clients(
            sdk=sdk, by_provider=self.clients, for_model=for_model, own_timeout=own_timeout
        )
        complete = _complete_blocking if self.is_blocking else _complete
        self._reach: dict[str, Any] = {
            "providers": frozenset(clients),
            "complete": partial(complete, sdk, self.clients),
        }
        if self.is_blocking:
            for client in self.clients.values():
                keep_apart_after_fork(client)

    def __getattr__(self, name: str) -> Any:
        """A resource reads a few settings from its client, such as the time-out."""
        return getattr(next(iter(self.clients.values())), name)

    def with_options(self, options: Mapping[str, Any]) -> "ClientProxy":
        if len(self.clients) > 1 and (private := options.keys() - _OPTIONS_FOR_ALL):
            raise ValueError(
                f"{', '.join(sorted(private))} would go to every provider; set it on the one "
                "client before govern()"
            )
        copies = {name: client.with_options(**options) for name, client in self.clients.items()}
        own_timeout = self._clients.own_timeout or any(
            is_shorter(copies[name].timeout, client.timeout)
            for name, client in self.clients.items()
        )
        return ClientProxy(self._sdk, self._session, copies, own_timeout=own_timeout)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise ValueError("only a call that makes a new reply is governed; use your own client")

    get = patch = put = delete = get_api_list = _refuse

    def post(self, path: str, **arguments: Any) -> Any:
        """As the client's own, on whichever route the governor chooses."""
        if isinstance(self._session, blocking.Session):
            return self._post_blocking(self._session, path, arguments)
        return self._post(self._session, path, arguments)

    async def _post(self, session: Session, path: str, arguments: dict[str, Any]) -> Any:
        call = Call(self._clients, path, **arguments)
        request = session.request(**call.request_arguments(), **self._reach)
        if call.is_stream:
            return await self._sdk.async_stream(request, call.source(is_blocking=False)).open()
        try:
            async for attempt in request:
                async with attempt:
                    reply = await call.reply(attempt)
        except ProviderError as error:
            return call.reply_despite(error)
        return reply

    def _post_blocking(
        self, session: blocking.Session, path: str, arguments: dict[str, Any]
    ) -> Any:
        call = Call(self._clients, path, **arguments)
        request = session.request(**call.request_arguments(), **self._reach)
        if call.is_stream:
            return self._sdk.blocking_stream(request, call.source(is_blocking=True)).open()
        try:
            for attempt in request:
                with attempt:
                    reply = call.reply_blocking(attempt._wrapped)
        except ProviderError as error:
            return call.reply_despite(error)
        return reply


def _bare_clients(sdk: Sdk, clients: Mapping[str, object], *, is_blocking: bool) -> dict[str, Any]:
    """One that is governed already is unwrapped, so that its calls are billed once."""
    if not isinstance(clients, Mapping):
        raise TypeError('give the clients by provider, as {"provider": client}')
    found = {}
    for provider, client in clients.items():
        if isinstance(client, GovernedClient):
            inner = client._proxy.clients
            if provider not in inner and len(inner) != 1:
                raise ValueError(f"the governed client given for {provider!r} has no such provider")
            client = inner.get(provider) or next(iter(inner.values()))
        if not isinstance(client, sdk.blocking_client if is_blocking else sdk.async_client):
            kind = "a blocking" if is_blocking else "an async"
            raise TypeError(f"{provider!r} needs {kind} client, not {type(client).__name__}")
        found[provider] = client
    if not found:
        raise ValueError('give at least one client, as {"provider": client}')
    return found


def completer(sdk: Sdk, clients: Mapping[str, object]) -> Completer:
    """Makes the classifier's calls on these async clients."""
    return partial(_complete, sdk, _bare_clients(sdk, clients, is_blocking=False))


async def _complete(
    sdk: Sdk, clients: Mapping[str, Any], attempt: Attempt, call: AuxiliaryCall
) -> str:
    with Tap(attempt, is_ours=True):
        reply = await sdk.send_auxiliary(tapped(clients[attempt.provider]), attempt, call)
    return sdk.auxiliary_text(reply)


def _complete_blocking(
    sdk: Sdk, clients: Mapping[str, Any], attempt: Attempt, call: AuxiliaryCall
) -> str:
    with Tap(attempt, is_ours=True):
        reply = sdk.send_auxiliary(tapped(clients[attempt.provider]), attempt, call)
    return sdk.auxiliary_text(reply)
