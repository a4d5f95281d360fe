"""One harness's connection. It has a governor of its own, which ends when it does."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from itertools import count
from typing import Any

from ..core.governor import Governor
from ..protocol import wire
from ..protocol.errors import Code, GovernorError
from ..protocol.host import Harness
from ..protocol.logs import log_fault
from .callbacks import harness_for
from .service import Service

Opener = Callable[[Harness], AbstractAsyncContextManager[Governor]]

_READ_BYTES = 2**16
_MAX_OPEN = 50_000


class Connection:
    def __init__(
        self, opener: Opener, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._opener, self._reader, self._writer = opener, reader, writer
        self._loop = asyncio.get_running_loop()
        self._outgoing: list[bytes] = []
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._callbacks: dict[int, asyncio.Future[wire.Answer]] = {}
        self._callback_ids = count(1)
        self._greeted = False
        self._service: Service | None = None

    async def run(self) -> None:
        decoder = wire.Decoder()
        try:
            while data := await self._reader.read(_READ_BYTES):
                for frame in decoder.feed(data):
                    self._receive(frame)
                await self._writer.drain()  # a peer that reads nothing is read from no more
        except wire.BadFrame as problem:
            self._fail(0, GovernorError(Code.CONFIG_INVALID, str(problem)))
        except ConnectionError:
            pass
        finally:
            # Cancelling a request settles its attempt, and cancelling `hello` closes the governor.
            for task in reversed(self._tasks.values()):
                self._cancel(task)
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)
            self._flush()
            self._writer.close()

    def _cancel(self, task: asyncio.Task[None]) -> None:
        self._loop.call_soon(task.cancel)  # after it has read a `settle` that came first

    def _send(self, document: dict[str, Any]) -> None:
        frame = wire.encode(document)
        if not self._outgoing:
            self._loop.call_soon(self._flush)  # one write for all the answers of a commit
        self._outgoing.append(frame)

    def _flush(self) -> None:
        frames, self._outgoing = self._outgoing, []
        if frames and not self._writer.is_closing():
            self._writer.write(b"".join(frames))

    def _reply(self, id: int, value: object) -> None:
        self._send({"op": "result", "id": id, "value": value})

    def _fail(self, id: int, error: GovernorError) -> None:
        details = {
            "code": error.code.value,
            "message": error.message,
            "request_id": error.request_id,
            "retry_after": error.retry_after,
        }
        self._send({"op": "error", "id": id, **details})

    def _receive(self, frame: wire.Frame | wire.BadFrame) -> None:
        id, service = frame.id or 0, self._service
        if isinstance(frame, wire.BadFrame):
            self._fail(id, GovernorError(Code.CONFIG_INVALID, str(frame)))
        elif isinstance(frame, wire.Answer):
            if (waiter := self._callbacks.get(id)) and not waiter.done():
                waiter.set_result(frame)
        elif isinstance(frame, wire.Progress):
            if not (service and service.take(frame)) and isinstance(frame, wire.Settle):
                self._fail(
                    id, GovernorError(Code.CONFIG_INVALID, "that id has no attempt to settle")
                )
        elif isinstance(frame, wire.Cancel):
            if task := self._tasks.get(id):
                if service and not frame.sent:
                    self._loop.call_soon(service.withdraw, id)  # or a grant could come between
                self._cancel(task)
                task.add_done_callback(
                    lambda _: self._tasks.get(id) is task and self._tasks.pop(id)
                )
        elif id in self._tasks:
            raise wire.BadFrame("an id is in use already")
        elif len(self._tasks) >= _MAX_OPEN:
            self._fail(
                id,
                GovernorError(
                    Code.GOVERNOR_UNAVAILABLE, f"{_MAX_OPEN} frames are open", retry_after=1
                ),
            )
        else:
            self._tasks[id] = self._loop.create_task(self._handle(frame))

    async def _handle(self, frame: wire.Frame) -> None:
        try:
            if isinstance(frame, wire.Hello):
                return await self._greet(frame)
            if self._service is None:
                raise ValueError("wait for the answer to hello first")
            value = await self._service.handle(frame)
            del self._tasks[frame.id]  # now, since the peer may use the id again at once
            return self._reply(frame.id, value)
        except GovernorError as error:
            refusal = error
        except (ValueError, TypeError) as error:  # these name an argument, and never quote it
            refusal = GovernorError(Code.CONFIG_INVALID, str(error))
        except Exception as error:
            log_fault("a frame failed", error)
            refusal = GovernorError(Code.GOVERNOR_UNAVAILABLE, "the sidecar failed; see its log")
        self._tasks.pop(frame.id, None)
        return self._fail(frame.id, refusal)

    async def _greet(self, hello: wire.Hello) -> None:
        if hello.version != wire.VERSION or self._greeted:
            raise ValueError(f"say hello once, with version {wire.VERSION}")
        harness = harness_for(hello, self._call)
        self._greeted = True
        async with self._opener(harness) as governor:
            self._service = Service(governor, self._reply)
            self._reply(
                hello.id, {"version": wire.VERSION, "console": self._service.console_paths()}
            )
            try:
                await asyncio.Event().wait()
            finally:
                self._service = None

    async def _call(self, name: str, arguments: dict[str, Any]) -> wire.Answer:
        id = next(self._callback_ids)
        waiter: asyncio.Future[wire.Answer] = self._loop.create_future()
        self._callbacks[id] = waiter
        self._send({"op": name, "id": id, **arguments})
        try:
            return await waiter
        except asyncio.CancelledError:
            self._send({"op": "cancel", "id": id})
            raise
        finally:
            del self._callbacks[id]
