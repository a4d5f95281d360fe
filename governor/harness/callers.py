"""From a framework's run context to a session."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import TypeVar

from ..core.governor import Governor
from ..core.session import Session
from ..protocol.config.routes import split_route

M = TypeVar("M")

_KEPT = 1024
_IDLE_MS = 3_600_000  # then it is opened again, since retention may have deleted it


class Callers:
    """Keeps the latest sessions open. Each attempt checks its binding all the same."""

    def __init__(self, source: Governor | Session) -> None:
        if not isinstance(source, Governor | Session):
            raise TypeError(
                "govern() takes the governor from open_governor, or one of its sessions"
            )
        self._source = source
        self._open: OrderedDict[tuple[str, str | None], tuple[Session, int]] = OrderedDict()

    async def session(self, conversation: object, user: object) -> Session:
        """With no conversation, all of a user's calls share one session."""
        if isinstance(self._source, Session):
            return self._source
        user_id = None if user is None else str(user)
        key = f"user:{user_id or ''}" if conversation is None else str(conversation), user_id
        now = self._source._runtime.system.clock.now()
        session, used = self._open.get(key, (None, 0))
        if session is None or now - used > _IDLE_MS:
            session = await self._source.session(key[0], user=user_id)
        self._open[key] = session, now
        self._open.move_to_end(key)
        if len(self._open) > _KEPT:
            self._open.popitem(last=False)
        return session


def by_route(models: Mapping[str, M]) -> dict[str, M]:
    routes = list(models) if isinstance(models, Mapping) else []
    if not routes or not all(all(split_route(route)) for route in routes):
        raise ValueError('give the models by route, as {"provider:model": model}')
    return dict(models)


def lower(limit: int, own: object) -> int:
    """An attempt's output limit never raises the one that a model was constructed with."""
    return min(limit, own) if isinstance(own, int) and own > 0 else limit
