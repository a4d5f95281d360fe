"""From a framework's run context to a session."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Self, TypeVar

from attrs import frozen

from ..core.governor import Governor
from ..core.session import Session
from ..protocol.config.routes import split_route

M = TypeVar("M")

_KEPT = 1024
_IDLE_MS = 3_600_000  # then it is opened again, since retention may have deleted it


@frozen(kw_only=True)
class Caller:
    """Who a run says that it is for. With no conversation, a user's calls share one session."""

    session_id: str
    user_id: str | None

    @classmethod
    def of(cls, *, conversation: object, user: object) -> Self:
        """From a framework's ids, which may be None or of any type."""
        user_id = None if user is None else str(user)
        session_id = f"user:{user_id or ''}" if conversation is None else str(conversation)
        return cls(session_id=session_id, user_id=user_id)


@frozen
class _Open:
    session: Session
    used_at: int


class Callers:
    """Keeps the latest sessions open. Each attempt checks its binding all the same."""

    def __init__(self, source: Governor | Session) -> None:
        if not isinstance(source, Governor | Session):
            raise TypeError(
                "govern() takes the governor from open_governor, or one of its sessions"
            )
        self._source = source
        self._open: OrderedDict[Caller, _Open] = OrderedDict()

    def check_model(self, route: str, *names: object) -> None:
        """Refuse a model that would be charged as another. `names` are all that it goes by."""
        source = self._source
        runtime = source._runtime if isinstance(source, Governor) else source._tracker.runtime
        model = runtime.system.tables.look()[0].policy.models.get(route)
        routes = [route, model.same_as] if model and model.same_as else [route]
        given = [name for name in names if name and isinstance(name, str)]
        expected = {split_route(each)[1].removeprefix("models/") for each in routes}
        if given and expected.isdisjoint(name.removeprefix("models/") for name in given):
            raise ValueError(
                f"the model given for {route} is {given[0]}, and would be charged as another; if "
                f"they are the same, set same_as: {split_route(route)[0]}:{given[0]} on {route}"
            )

    async def session(self, caller: Caller) -> Session:
        """The caller's session, or the one session that `govern` was given."""
        if isinstance(self._source, Session):
            return self._source
        now = self._source._runtime.clock.now()
        known = self._open.get(caller)
        if known is None or now - known.used_at > _IDLE_MS:
            session = await self._source.session(caller.session_id, user=caller.user_id)
        else:
            session = known.session
        self._open[caller] = _Open(session, now)
        self._open.move_to_end(caller)
        if len(self._open) > _KEPT:
            self._open.popitem(last=False)
        return session


def by_route(models: Mapping[str, M]) -> dict[str, M]:
    """A copy of `models`, whose keys must be routes."""
    routes = list(models) if isinstance(models, Mapping) else []
    if not routes or not all(all(split_route(route)) for route in routes):
        raise ValueError('give the models by route, as {"provider:model": model}')
    return dict(models)


def lower(limit: int, own: object) -> int:
    """An attempt's output limit never raises the one that a model was constructed with."""
    return min(limit, own) if isinstance(own, int) and own > 0 else limit
