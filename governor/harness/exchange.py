"""One attempt's call on an SDK's client: the request as its route will take it, and the reply.

The `openai` and `anthropic` adapters make their calls through this. So do the frameworks, whose
models sit on the same clients. That is why a reply gives the same row under every adapter.
"""

from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from json import JSONDecodeError
from typing import Any

from ..core.attempt import Attempt
from ..protocol.errors import ProviderError
from ..providers.apis import Api, Body
from ..providers.transcript import Transcript


class Exchange:
    def __init__(self, attempt: Attempt, api: Api, body: Body) -> None:
        """`body` is the request as its caller made it."""
        self._attempt, self._api, self._body = attempt, api, body
        self.reader = api.reader(attempt, body)
        self.reply: Any = None
        """A whole reply, as the SDK made it."""
        self._transcript: Transcript | None = None

    def fitted_body(self, client: Any, *, changes: Body, ours: Collection[str] = ()) -> Body:
        """What to send. The governor takes over the retries that `client` would have made."""
        attempt, body = self._attempt, self._body
        attempt.client_retries = max(attempt.client_retries, client.max_retries)
        added = self._api.extras(body, attempt.finalize)
        if "stream_options" in added and body.get("stream_options") is None:
            ours = [*ours, "stream_options"]
        return attempt.fit(
            {**body, **added, **changes},
            limit_keys=self._api.LIMIT_KEYS,
            host=client.base_url.host,
            ours=ours,
        )

    def parser(self, own: Any = None) -> Callable[[Any], Any]:
        """A `post_parser` that reads a whole reply before the SDK's `own` does, which may raise.

        It is a closure, since the Bedrock and Vertex clients deep-copy any other callable.
        """

        def parse(reply: Any) -> Any:
            self.reply = reply
            self.reader.read_whole(reply)
            return own(reply) if callable(own) else reply

        return parse

    @property
    def is_stream(self) -> bool:
        return self._transcript is not None

    def listen_to(self, response: Any) -> None:
        """Keep a transcript of a streamed HTTP response, which nobody has begun to read."""
        transcript = self._transcript = Transcript()
        read_async, read = response.aiter_bytes, response.iter_bytes

        async def aiter_bytes(*arguments: Any, **options: Any) -> AsyncIterator[bytes]:
            chunks = read_async(*arguments, **options)
            try:
                async for chunk in chunks:
                    transcript.feed(chunk)
                    yield chunk
            finally:
                await chunks.aclose()

        def iter_bytes(*arguments: Any, **options: Any) -> Iterator[bytes]:
            for chunk in read(*arguments, **options):
                transcript.feed(chunk)
                yield chunk

        response.aiter_bytes, response.iter_bytes = aiter_bytes, iter_bytes

    def catch_up(self) -> None:
        """Report what only the stream's bytes say. Raises the error that they hold, if any."""
        if self._transcript is not None and not self._attempt.ended:
            self.reader.catch_up(self._transcript)

    def salvage(self) -> Exception | None:
        """As `catch_up`, for a stream that has failed or been left. Returns that error."""
        try:
            self.catch_up()
        except ProviderError as error:
            return error
        return None


class StreamReader:
    """Reads an SDK's own events. Its transcript is needed only if they do not tell it all."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange, self._reader = exchange, exchange.reader
        self.read = exchange.reader.read

    @property
    def has_output(self) -> bool:
        return self._reader.has_output

    @property
    def finished(self) -> bool:
        return self._reader.finished

    def end(self) -> None:
        if not self.finished:
            self._exchange.catch_up()
        self._reader.end()

    def fail(self, error: Exception) -> None:
        """The SDK raises at an error's event, and drops the usage in it."""
        self._exchange.salvage()
        raise_if_not_json(error)


def raise_if_not_json(error: BaseException) -> None:
    """For what an SDK raised. DeepSeek can end a call after only blank keep-alive lines."""
    for cause in (error, error.__cause__):  # a framework may have wrapped it
        if isinstance(cause, JSONDecodeError):
            code = "unreadable_response" if cause.doc.strip() else "empty_response"
            raise ProviderError(code=code) from error


def merged_body(body: Body, options: Mapping[str, Any]) -> tuple[Body, dict[str, Any]]:
    """A call's body with its `extra_body` in it, and its other options."""
    options = dict(options)
    return {**body, **(options.pop("extra_json", None) or {})}, options
