"""What the `openai` and `anthropic` adapters share.

Both SDKs build each call in a resource class, which hands it to its client's `post`. A `Door`
stands in for that client. So `create`, `parse` and `stream` stay the SDK's own, and every one of
them passes through here.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any, NoReturn

from attrs import frozen

from .. import blocking
from ..blocking import drive
from ..core.attempt import Attempt
from ..core.session import Session
from ..protocol.host import AuxiliaryCall
from .apis import Api, Body
from .blocking_stream import BlockingStream
from .messages import check_extra_body
from .streaming import Reader, Stream

_SELECTION = "(the session's selection)"


@frozen
class Sdk:
    """What differs between the two packages. Each pair is the async one, then the blocking one."""

    clients: tuple[type, type]
    streams: tuple[type[Stream[Any]], type[BlockingStream[Any]]]
    absent: tuple[type, ...]
    usual_timeout: object
    apis: Mapping[str, Api]
    limit_key: Callable[[Any, Api], str]
    ask: Callable[[Any, Attempt, AuxiliaryCall], Any]
    """Makes the classifier's call on a client."""
    answer: Callable[[Attempt, Any], str]


class Governed:
    """Has only the methods that it governs, so that no call slips past the ledger."""

    def __init__(self, door: "Door") -> None:
        self._door = door

    def _methods(self, async_resource: type, blocking_resource: type) -> Any:
        door = self._door
        resource = (blocking_resource if door.blocking else async_resource)(door)
        return SimpleNamespace(
            **{
                name: partial(getattr(resource, name), model=_SELECTION)
                for name in ("create", "parse", "stream")
            }
        )

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"{name} is not governed; if it generates no text, use your own client"
        )


def bare_clients(sdk: Sdk, clients: Mapping[str, Any], is_blocking: bool) -> dict[str, Any]:
    """One that is governed already is unwrapped, so that its calls are billed once."""
    if not isinstance(clients, Mapping):
        raise TypeError('give the clients by provider, as {"provider": client}')
    found, kind = {}, sdk.clients[is_blocking]
    for provider, client in clients.items():
        if isinstance(client, Governed):
            inner = client._door.clients
            if provider not in inner and len(inner) != 1:
                raise ValueError(f"the governed client given for {provider!r} has no such provider")
            client = inner.get(provider) or next(iter(inner.values()))
        if not isinstance(client, kind):
            manner = "a blocking" if is_blocking else "an async"
            raise TypeError(f"{provider!r} needs {manner} client, not {type(client).__name__}")
        found[provider] = client
    if not found:
        raise ValueError('give at least one client, as {"provider": client}')
    return found


def completer(sdk: Sdk, clients: Mapping[str, Any], is_blocking: bool) -> Any:
    def send(attempt: Attempt, call: AuxiliaryCall) -> Any:
        return sdk.ask(clients[attempt.provider].with_options(max_retries=0), attempt, call)

    async def complete(attempt: Attempt, call: AuxiliaryCall) -> str:
        return sdk.answer(attempt, await send(attempt, call))

    return (
        (lambda attempt, call: sdk.answer(attempt, send(attempt, call)))
        if is_blocking
        else complete
    )


def _replayable(value: Any) -> Any:
    """A generator would be empty by the time that it was sent, or sent again."""
    if isinstance(value, Iterator):
        value = list(value)
    if type(value) is list:
        return [item if type(item) is str else _replayable(item) for item in value]
    if type(value) is dict and not all(type(item) is str for item in value.values()):
        return {key: _replayable(item) for key, item in value.items()}
    return value


class Door:
    for_model: Callable[[Body, str], Body] | None = None
    """For a framework whose body depends on the model, which it could not know."""

    def __init__(
        self, sdk: Sdk, session: Session | blocking.Session, clients: Mapping[str, Any]
    ) -> None:
        if not isinstance(session, Session | blocking.Session):
            raise TypeError("govern() takes a session first, from governor.session()")
        self._sdk = sdk
        self._session: Any = session
        self.blocking = isinstance(session, blocking.Session)
        self.clients = bare_clients(sdk, clients, self.blocking)
        self._providers = frozenset(clients)
        self._complete = completer(sdk, self.clients, self.blocking)

    def __getattr__(self, name: str) -> Any:
        """A resource reads a few settings from its client, such as the time-out."""
        return getattr(next(iter(self.clients.values())), name)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise ValueError("only a call that makes a new reply is governed; use your own client")

    get = patch = put = delete = get_api_list = _refuse

    def post(self, path: str, **call: Any) -> Any:
        governed = self._post(path, **call)
        return drive(governed) if self.blocking else governed

    async def _post(
        self,
        path: str,
        *,
        body: Body,
        options: Mapping[str, Any],
        stream: bool = False,
        **rest: Any,
    ) -> Any:
        sdk, api = self._sdk, self._sdk.apis[path]
        check_extra_body(options.get("extra_json"))
        if any(name.lower() == "x-stainless-raw-response" for name in options.get("headers") or ()):
            raise ValueError("a raw response cannot be governed")
        if options.get("timeout") == sdk.usual_timeout:  # `anthropic` sets it, from any one client
            options = {name: value for name, value in options.items() if name != "timeout"}
        body = {k: _replayable(v) for k, v in body.items() if not isinstance(v, sdk.absent)}
        limits = [name for name in api.LIMIT_KEYS if body.get(name) is not None]
        choices = body.get("n") or 1  # the limit bounds each of them
        conversation = api.conversation(body)
        request = self._session.request(
            conversation.prompt,
            model=None if body["model"] == _SELECTION else body["model"],
            max_output_tokens=body[limits[0]] * choices if limits else None,
            providers=self._providers,
            complete=self._complete,
            tied_to=conversation.tie,
        )

        async def send(attempt: Attempt, **more_options: Any) -> Any:
            client = self.clients[attempt.provider]
            attempt.own_timeout = _is_shorter(options.get("timeout"), client.timeout)
            sent = {**body, **api.extras(body, attempt.finalize), "model": attempt.model}
            if self.for_model is not None:
                sent |= self.for_model(body, attempt.model)
            if attempt.max_output_tokens is not None:
                each = max(1, attempt.max_output_tokens // choices)
                sent |= dict.fromkeys(limits or [sdk.limit_key(client, api)], each)
            all_options = {**options, **more_options, "max_retries": 0}
            reply = client.post(path, body=sent, options=all_options, stream=stream, **rest)
            return reply if self.blocking else await reply

        async def open_stream(attempt: Attempt) -> tuple[Any, Reader]:
            return await send(attempt), api.reader(attempt, body)

        if stream:
            return await sdk.streams[self.blocking](request, open_stream).open()

        def read(attempt: Attempt, reply: Any) -> Any:
            api.read_reply(attempt, reply)  # before the SDK's own parser, which may raise
            return options["post_parser"](reply) if "post_parser" in options else reply

        async for attempt in request:
            async with attempt:
                reply = await send(attempt, post_parser=partial(read, attempt))
        return reply


def _is_shorter(timeout: Any, usual: Any) -> bool:
    """Whether this call's time-out is its caller's own."""
    timeout, usual = (getattr(limit, "read", limit) for limit in (timeout, usual))
    return timeout is not None and (usual is None or timeout < usual)
