"""The same governor for a synchronous program. It runs on a thread of its own, and any other
thread may use it."""

from collections.abc import Callable, Coroutine, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from types import TracebackType
from typing import Any, Self, TypeVar

from anyio.from_thread import start_blocking_portal

from ..actors.runtime import events
from ..admin import Admin
from ..admin.config_file import ConfigSource
from ..core import attempt, opening, session, task
from ..protocol.errors import GovernorError
from .portal import Portal

T = TypeVar("T")


def drive(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that blocks and never suspends. This lets an adapter be written once."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    raise RuntimeError("a blocking call tried to await")


class _Front:
    """Has the members of its async twin. Each method waits for its result."""

    def __init__(self, portal: Portal, twin: Any) -> None:
        self.portal = portal
        self._twin = twin

    def _call(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        result = self.portal.call(partial(function, *arguments, **options))
        front = _FRONTS.get(type(result))
        return front(self.portal, result) if front else result

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._twin, name)
        return partial(self._call, member) if callable(member) else member


class Governor(_Front):
    @property
    def admin(self) -> Any:
        return _Front(self.portal, self._twin.admin)


class Session(_Front):
    def request(self, *arguments: Any, **options: Any) -> "Request":
        return Request(self.portal, self._twin.request(*arguments, **options))


class Request(_Front):
    """`for attempt in request: with attempt: ...`"""

    def __iter__(self) -> "_Attempts":
        return _Attempts(self.portal, self._twin)

    __aiter__ = __iter__  # for `drive`


class _Attempts(_Front):
    _attempts: Any = None
    _last: "Attempt | None" = None

    async def _next(self) -> Any:
        self._attempts = self._attempts or aiter(self._twin)
        return await anext(self._attempts, None)

    def __next__(self) -> "Attempt":
        if self._last is None or not self._last.is_final:
            following: Attempt | None = self._call(self._next)
            self._last = following
            if following is not None:
                return following
        raise StopIteration

    async def __anext__(self) -> "Attempt":
        if (following := next(self, None)) is None:
            raise StopAsyncIteration
        return following


class Attempt(_Front):
    def __init__(self, portal: Portal, twin: attempt.Attempt) -> None:
        super().__init__(portal, twin)
        # These touch nothing but the attempt, so they need no trip to the governor's thread.
        self.output, self.report, self.tie = twin.output, twin.report, twin.tie
        self.own_timeout = self.is_final = False

    def __enter__(self) -> Self:
        drive(self._twin.__aenter__())
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        self._twin.own_timeout = self.own_timeout
        recovers = not self._twin.ended and self._call(self._twin.__aexit__, kind, error, traceback)
        self.is_final = not recovers
        return bool(recovers)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *ending: Any) -> bool:
        return self.__exit__(*ending)


class Subscription(_Front):
    """`with governor.subscribe() as events: for event in events: ...`"""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(GovernorError):  # closing the governor has ended it
            self._call(self._twin.__exit__)

    def __iter__(self) -> Iterator[Any]:
        async def following() -> Any:
            return await anext(self._twin, None)

        with suppress(GovernorError):
            yield from iter(partial(self._call, following), None)


_FRONTS: dict[type, Callable[[Portal, Any], _Front]] = {
    session.Session: Session,
    attempt.Attempt: Attempt,
    task.Task: _Front,
    Admin: _Front,
    events.Subscription: Subscription,
}


@contextmanager
def open_governor(config: ConfigSource, **options: Any) -> Iterator[Governor]:
    """As `llm_governor.open_governor`, with no `async` or `await` anywhere."""
    with (
        start_blocking_portal(name="llm-governor") as portal,
        closing(Portal(portal)) as way_in,
        portal.wrap_async_context_manager(opening.open_governor(config, **options)) as twin,
    ):
        yield Governor(way_in, twin)
