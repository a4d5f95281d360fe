"""One call of an SDK: what it asks of the governor, and what each attempt then sends."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from ...core.attempt import Attempt
from ..apis import Body
from ..messages import check_extra_body
from ..streaming.relay import Source
from .description import Sdk

SESSION_SELECTION = "(the session's selection)"
"""Stands for a `model` that was left out, which the SDKs do not allow."""

ForModel = Callable[[Body, str], Body]
"""Given a body and the chosen model, the keys to change."""


class Call:
    """Made from the arguments that a resource gives its client's `post`."""

    def __init__(
        self,
        sdk: Sdk,
        clients: Mapping[str, Any],
        for_model: ForModel | None,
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
        if options.get("timeout") == sdk.default_timeout:
            # `anthropic` fills this in from the proxy. Each real client is to keep its own.
            options = {name: value for name, value in options.items() if name != "timeout"}
        self.is_stream = stream
        self._sdk, self._api, self._clients, self._for_model = (
            sdk,
            sdk.apis[path],
            clients,
            for_model,
        )
        self._path, self._options, self._rest = path, options, rest
        self._body = {k: _replayable(v) for k, v in body.items() if not isinstance(v, sdk.omitted)}
        self._limit_keys = [key for key in self._api.LIMIT_KEYS if self._body.get(key) is not None]
        self._choices = self._body.get("n") or 1  # the limit bounds each of them

    def request_arguments(self) -> dict[str, Any]:
        """What the body says, as arguments for `Session.request`."""
        body, limit_keys = self._body, self._limit_keys
        conversation = self._api.conversation(body)
        return {
            "prompt": conversation.prompt,
            "model": None if body["model"] == SESSION_SELECTION else body["model"],
            "max_output_tokens": body[limit_keys[0]] * self._choices if limit_keys else None,
            "tied_to": conversation.tie,
        }

    def send(self, attempt: Attempt) -> Any:
        """Post it to the attempt's route. With an async client, the result is to be awaited."""
        client = self._clients[attempt.provider]
        attempt.own_timeout = _is_shorter(self._options.get("timeout"), client.timeout)
        options = {**self._options, "max_retries": 0}
        if not self.is_stream:
            options["post_parser"] = partial(self._read_reply, attempt)
        body = self._body_for(attempt, client)
        return client.post(
            self._path, body=body, options=options, stream=self.is_stream, **self._rest
        )

    def source(self) -> Source:
        """The same call, as a stream needs it."""
        return Source(send=self.send, reader=lambda attempt: self._api.reader(attempt, self._body))

    def _body_for(self, attempt: Attempt, client: Any) -> Body:
        body = self._body
        sent = {**body, **self._api.extras(body, attempt.finalize), "model": attempt.model}
        if self._for_model is not None:
            sent |= self._for_model(body, attempt.model)
        if attempt.max_output_tokens is not None:
            keys = self._limit_keys or [self._sdk.limit_key(client, self._api)]
            sent |= dict.fromkeys(keys, max(1, attempt.max_output_tokens // self._choices))
        return sent

    def _read_reply(self, attempt: Attempt, reply: Any) -> Any:
        self._api.read_reply(attempt, reply)  # before the SDK's own parser, which may raise
        return self._options["post_parser"](reply) if "post_parser" in self._options else reply


def _replayable(value: Any) -> Any:
    """A generator would be empty by the time that it was sent, or sent again."""
    if isinstance(value, Iterator):
        value = list(value)
    if type(value) is list:
        return [item if type(item) is str else _replayable(item) for item in value]
    if type(value) is dict and not all(type(item) is str for item in value.values()):
        return {key: _replayable(item) for key, item in value.items()}
    return value


def _is_shorter(timeout: Any, clients_timeout: Any) -> bool:
    """Whether a call's time-out is shorter than its client's, and so its caller's own choice."""
    own, usual = (getattr(limit, "read", limit) for limit in (timeout, clients_timeout))
    return own is not None and (usual is None or own < usual)
