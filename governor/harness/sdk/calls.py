"""One call of an SDK: what it asks of the governor, and what each attempt then sends."""

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from functools import partial
from typing import Any

from attrs import frozen

from ...core.attempt import Attempt
from ...protocol.errors import ProviderError
from ...providers.apis import Body, api_of
from ...providers.conversation import check_extra_body
from ..deadlines import Patience
from ..exchange import Exchange, StreamReader, merged_body, raise_if_not_json
from ..streaming.relay import Source
from .description import Sdk

SESSION_SELECTION = "(the session's selection)"
"""Stands for a `model` that was left out, which the SDKs do not allow."""

ForModel = Callable[[Body, str], Body]
"""Given a body and the chosen model, the keys to change."""


@frozen(kw_only=True)
class Clients:
    """The real clients behind a governed one."""

    sdk: Sdk
    by_provider: Mapping[str, Any]
    for_model: ForModel | None = None
    """For a framework whose body depends on the model, which it cannot know."""
    own_timeout: bool = False
    """Their time-out is one that the caller shortened."""


class Call:
    """Made from the arguments that a resource gives its client's `post`."""

    _exchange: Exchange  # of the latest attempt

    def __init__(
        self,
        clients: Clients,
        path: str,
        *,
        body: Body,
        options: Mapping[str, Any],
        stream: bool = False,
        **rest: Any,
    ) -> None:
        check_extra_body(options.get("extra_json"))
        if any(name.lower() == "x-stainless-raw-response" for name in options.get("headers") or ()):
            raise ValueError("a raw response cannot be governed")
        if (api := api_of(path)) is None:
            raise ValueError(f"a call to {path} cannot be governed")
        self.is_stream = stream
        self._clients, self._api, self._path, self._rest = clients, api, path, rest
        body, self._options = merged_body(body, options)
        if self._options.get("timeout") == clients.sdk.default_timeout:
            del self._options["timeout"]  # `anthropic` fills this in. Each client keeps its own.
        self._is_patient = "timeout" in self._options or any(
            is_shorter(clients.sdk.default_timeout, client.timeout)
            for client in clients.by_provider.values()
        )
        omitted = clients.sdk.omitted
        self._body = {k: _replayable(v) for k, v in body.items() if not isinstance(v, omitted)}

    def request_arguments(self) -> dict[str, Any]:
        """What the body says, as arguments for `Session.request`."""
        body = self._body
        conversation = self._api.conversation(body)
        limit = next((body[key] for key in self._api.LIMIT_KEYS if body.get(key) is not None), None)
        choices = body.get("n") or 1  # the limit bounds each of them
        return {
            "prompt": conversation.prompt,
            "model": None if body["model"] == SESSION_SELECTION else body["model"],
            "max_output_tokens": None if limit is None else limit * choices or 1,
            "tied_to": conversation.tie,
        }

    async def reply(self, attempt: Attempt) -> Any:
        """The whole reply of the attempt's route, from an async client."""
        try:
            return await self._patience(attempt).wait(partial(self._post, attempt))
        except ValueError as error:
            raise_if_not_json(error)
            raise

    def reply_blocking(self, attempt: Attempt) -> Any:
        """The same, from a blocking client."""
        try:
            return self._post(attempt, self._patience(attempt).seconds(has_output=False))
        except ValueError as error:
            raise_if_not_json(error)
            raise

    def reply_despite(self, error: ProviderError) -> Any:
        """A reply of an unknown shape that no other route could replace goes to the caller, as it
        would from the bare SDK."""
        if error.code != "unreadable_response" or self._exchange.reply is None:
            raise error
        own = self._options.get("post_parser")
        return own(self._exchange.reply) if own else self._exchange.reply

    def source(self, *, is_blocking: bool) -> Source:
        """The same call, as a stream needs it."""
        send = self._open_blocking if is_blocking else self._open
        return Source(
            send=send, reader=lambda: StreamReader(self._exchange), is_patient=self._is_patient
        )

    async def _open(self, attempt: Attempt) -> Any:
        stream = await self._post(attempt)
        self._exchange.listen_to(stream.response)
        return stream

    def _open_blocking(self, attempt: Attempt) -> Any:
        seconds = self._patience(attempt).seconds(has_output=False)
        stream = self._post(attempt, seconds)
        self._exchange.listen_to(stream.response)
        if seconds is not None:  # from here on, the stream keeps the time
            stream.response.request.extensions["timeout"]["read"] = _read(self._timeout(attempt))
        return stream

    def _patience(self, attempt: Attempt) -> Patience:
        return Patience(attempt, is_patient=self._is_patient)

    def _timeout(self, attempt: Attempt) -> Any:
        return self._options.get("timeout", self._clients.by_provider[attempt.provider].timeout)

    def _post(self, attempt: Attempt, read_seconds: float | None = None) -> Any:
        clients, timeout = self._clients, self._timeout(attempt)
        client = clients.by_provider[attempt.provider]
        options = {**self._options, "max_retries": 0}
        if is_shorter(read_seconds, timeout):
            options["timeout"] = _with_read(timeout, read_seconds)
        else:
            attempt.own_timeout = clients.own_timeout or is_shorter(timeout, client.timeout)
        exchange = self._exchange = Exchange(attempt, self._api, self._body)
        if not self.is_stream:
            options["post_parser"] = exchange.parser(options.get("post_parser"))
        changes = clients.for_model(self._body, attempt.model) if clients.for_model else {}
        body = exchange.fitted_body(client, changes={**changes, "model": attempt.model})
        return client.post(
            self._path, body=body, options=options, stream=self.is_stream, **self._rest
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


def _read(timeout: Any) -> Any:
    return getattr(timeout, "read", timeout)


def _with_read(timeout: Any, seconds: float | None) -> Any:
    if not hasattr(timeout, "read"):
        return seconds
    changed = copy(timeout)
    changed.read = seconds
    return changed


def is_shorter(timeout: Any, other: Any) -> bool:
    """Whether one time-out ends a wait for the reply before another does."""
    own, usual = _read(timeout), _read(other)
    return own is not None and (usual is None or own < usual)
