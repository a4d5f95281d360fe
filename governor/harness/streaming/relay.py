"""Passing one request's events to its caller, from whichever attempt serves it."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, AsyncExitStack, suppress
from typing import Any, Generic, TypeVar
from weakref import WeakSet

from attrs import frozen

from ...blocking.processes import after_fork, belongs_to_parent
from ...core.attempt import Attempt
from ...core.request import Request
from ..deadlines import Patience
from .reader import Reader
from .states import TRANSITIONS, Lifecycle, State, Trigger

E = TypeVar("E")

# Every event makes these two transitions. Without `Lifecycle.apply`, a chunk takes 2% less time.
_ON_READ, _ON_DELIVER = TRANSITIONS[Trigger.READ], TRANSITIONS[Trigger.DELIVER]
_READING = State.READING


@frozen(kw_only=True)
class Source:
    """How an adapter streams from a provider."""

    send: Callable[[Attempt], Any]
    """Makes the call, and gives the provider's stream. Under an async relay, it is async."""
    reader: Callable[[], Reader]
    """For the stream that `send` gave last."""
    wait_for_turn: Callable[[Attempt], Awaitable[None]] | None = None
    """Comes before `send`, and is not the provider's time."""
    is_patient: bool = False


@frozen(kw_only=True)
class _Response:
    """An attempt whose provider has begun to answer."""

    attempt: Attempt
    reader: Reader
    pull: Callable[[], Awaitable[Any]]
    exit: AsyncExitStack
    """Hangs up, and then settles the attempt. It swallows a failure if another attempt follows."""


_lifecycles: WeakSet[Lifecycle] = WeakSet()
after_fork(lambda: [lifecycle.apply(Trigger.FORK) for lifecycle in _lifecycles])


class Relay(ABC, Generic[E]):
    """Runs the attempt loop beneath a stream. A subclass says how to wait.

    The caller holds a stream, which holds this. So the stream's finalizer runs as soon as the
    caller drops it, while the runtime keeps this and the provider's response whole until the end.
    """

    def __init__(self, request: Request, source: Source) -> None:
        self.lifecycle = Lifecycle()
        self.upstream: Any = None
        """The provider's stream, of the latest attempt that got one."""
        self._source = source
        self._runtime = request.runtime
        self._response: _Response | None = None
        self._held: deque[E] = deque()
        """Events that wait for the first output, so that another route can still take over."""
        _lifecycles.add(self.lifecycle)

    async def open(self) -> None:
        """Make attempts until a provider begins to answer."""
        self.lifecycle.apply(Trigger.READ)
        self._runtime.streams[id(self)] = self
        try:
            await self._connect()
        except BaseException:
            await self._end()
            raise
        self.lifecycle.apply(Trigger.DELIVER)

    async def next_event(self) -> E:
        """The caller's next event. Raises StopAsyncIteration after the last."""
        lifecycle, held = self.lifecycle, self._held
        event: E
        if lifecycle.state not in _ON_READ:
            raise self._why_unreadable()
        lifecycle.state = _ON_READ[lifecycle.state]
        try:
            while (response := self._response) is not None and lifecycle.state is _READING:
                reader = response.reader
                if held and reader.has_output:
                    break
                try:
                    if reader.read(event := await response.pull()):
                        if not held and reader.has_output and lifecycle.state in _ON_DELIVER:
                            lifecycle.state = _ON_DELIVER[lifecycle.state]
                            return event
                        held.append(event)
                    continue
                except BaseException as ending:
                    if await self._settle(response, ending):
                        break
                # Out of the `except` block, so that no refusal carries the provider's words.
                held.clear()
                await self._connect()
        except BaseException:
            await self._end()
            raise
        if held and lifecycle.apply(Trigger.DELIVER):
            return held.popleft()
        await self._end()
        raise StopAsyncIteration

    async def close(self) -> None:
        """Hang up, and settle the attempt. The subclass lets in one close at a time."""
        self.lifecycle.apply(Trigger.CLOSE)
        if not self._is_interrupted():
            await self._release()
        elif self._response is not None:
            upstream = self.upstream
            self._abandon(sent=True)
            await self._hang_up(upstream)  # which ends the reader's wait

    async def _connect(self) -> None:
        while self._response is None and not self._is_interrupted():
            async with AsyncExitStack() as exit:
                attempt = await self._enter_next_attempt(exit)
                if self._is_interrupted():
                    self._abandon(sent=False)
                    return
                if self._source.wait_for_turn is not None:
                    await self._source.wait_for_turn(attempt)
                patience = Patience(attempt, is_patient=self._source.is_patient)
                self.upstream = await self._send(attempt, patience)
                exit.push_async_callback(self._hang_up, self.upstream)
                reader = self._source.reader()
                self._response = _Response(
                    attempt=attempt,
                    reader=reader,
                    pull=self._puller(reader, patience, exit),
                    exit=exit.pop_all(),
                )

    async def _settle(self, response: _Response, ending: BaseException) -> bool:
        """The provider's stream is over. Returns False if another attempt is to follow."""
        if self._is_interrupted() and isinstance(ending, Exception):
            return True  # our own hanging up caused it
        self._response = None
        async with response.exit:
            if isinstance(ending, StopAsyncIteration):
                response.reader.end()
                return True
            if isinstance(ending, Exception):
                response.reader.fail(ending)
            raise ending
        return False

    async def _end(self) -> None:
        if self.lifecycle.apply(Trigger.END):
            await self._release()

    async def _release(self) -> None:
        """Let go of everything. An attempt that is still running has been left by its caller."""
        response, self._response = self._response, None
        self._held.clear()
        self._runtime.streams.pop(id(self), None)
        if response is None:
            return
        if response.reader.finished and not response.attempt.ended:
            async with response.exit:
                await self._read_final_usage(response)
        else:
            await response.exit.__aexit__(GeneratorExit, GeneratorExit(), None)

    async def _read_final_usage(self, response: _Response) -> None:
        """Callers often stop at the finish reason, one event before the exact count."""
        with self._time_limit(), suppress(Exception):
            with suppress(StopAsyncIteration):
                while True:
                    response.reader.read(await response.pull())
            response.reader.end()

    def _is_interrupted(self) -> bool:
        return self.lifecycle.state is State.INTERRUPTED

    def _why_unreadable(self) -> Exception:
        match self.lifecycle.state:
            case State.LEFT:
                return RuntimeError("this stream was closed when its loop was left")
            case State.INHERITED:
                return belongs_to_parent("stream")
            case State.READING:
                return RuntimeError("another caller is already reading this stream")
        return StopAsyncIteration()

    @abstractmethod
    async def _enter_next_attempt(self, exit: AsyncExitStack) -> Attempt:
        """Get the request's next attempt, and enter it on `exit`."""

    @abstractmethod
    def _abandon(self, *, sent: bool) -> None:
        """Settle the latest attempt from outside its block."""

    @abstractmethod
    async def _send(self, attempt: Attempt, patience: Patience) -> Any:
        """Make the call, and return the provider's stream."""

    @abstractmethod
    def _puller(
        self, reader: Reader, patience: Patience, exit: AsyncExitStack
    ) -> Callable[[], Awaitable[Any]]:
        """A function that gives the next event of `upstream`, as `anext` does, or times out."""

    @abstractmethod
    async def _hang_up(self, upstream: Any) -> None:
        """Close the provider's stream."""

    @abstractmethod
    def _time_limit(self) -> AbstractContextManager[object]:
        """Bounds the wait for the final usage."""
