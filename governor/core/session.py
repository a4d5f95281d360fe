"""A conversation, bound to one user."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal
from weakref import WeakValueDictionary

from ..actors.runtime.replies import Future
from ..admin.balances import describe
from ..protocol.commands import Select
from ..protocol.config.routes import split_route
from ..protocol.config.schema import suggest
from ..protocol.decision import Decision
from ..protocol.errors import Code, GovernorError, Refusal
from ..protocol.host import Complete
from ..protocol.messages import OpenSession
from ..protocol.quota.limits import Limits
from ..protocol.request import SideCall
from ..protocol.sessions import OpenedSession, check_id
from ..protocol.values import AUTO, CONVERSATION, ID_RULE, Prompt, check_count, is_id
from .request import Request
from .runtime import Runtime
from .task import Task
from .tracker import SessionTracker

_CHECKED_REACHES = 100


class Sessions:
    """Opens sessions. All handles on one session share a tracker."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._trackers: WeakValueDictionary[str, SessionTracker] = WeakValueDictionary()
        self._checked: set[frozenset[str]] = set()

    def check_reach(self, reach: frozenset[str]) -> None:
        """Warn of a misspelt provider, which would quietly leave its models out."""
        if reach in self._checked or len(self._checked) >= _CHECKED_REACHES:
            return
        self._checked.add(reach)
        system = self._runtime.system
        routes = system.catalogue.current.merge(system.ledger.policy.current.models)
        known = {*routes, *(split_route(route)[0] for route in routes)}
        for name in sorted(reach - known, key=str):
            advice = suggest(str(name), known)
            self._runtime.warn_once(f"the policy has no model for the provider {name!r}{advice}")

    async def open(
        self,
        id: str,
        *,
        user: str | None = None,
        headers: Mapping[str, str] | None = None,
        peer: str | None = None,
        parent: str | None = None,
        fork: bool = False,
    ) -> "Session":
        check_id("session", id)
        if user is not None:
            check_id("user", user)
        if parent is not None:
            check_id("session", parent)
        if elder := self._trackers.get(parent or ""):
            await elder.catch_up()
        system = self._runtime.system
        reply: Future[OpenedSession] = system.expect()
        system.identity.send(
            OpenSession(
                reply,
                session_id=id,
                user=user,
                headers=headers,
                peer=peer,
                parent=parent,
                fork=fork,
            )
        )
        opened = await reply.get()
        tracker = self._trackers.get(id)
        if tracker is None or tracker.state.user_id != opened.state.user_id:
            tracker = self._trackers[id] = SessionTracker(self._runtime, opened)
        else:
            tracker.resume(opened)
        return Session(self, tracker)


class Session:
    """Get one from `Governor.session`. It needs no closing."""

    def __init__(self, sessions: Sessions, tracker: SessionTracker) -> None:
        self._sessions = sessions
        self._tracker = tracker

    @property
    def id(self) -> str:
        """The id that it was opened with."""
        return self._tracker.state.id

    @property
    def user_id(self) -> str:
        """The user that it is bound to."""
        return self._tracker.state.user_id

    @property
    def selection_mode(self) -> Literal["auto", "manual"]:
        """Whether the governor chooses its models."""
        return self._tracker.state.selection_mode

    @property
    def manual_route(self) -> str | None:
        """The last route that was selected, which is remembered while the mode is Auto."""
        return self._tracker.state.manual_route

    @property
    def selection_revision(self) -> int:
        """It goes up with each change that `select` makes."""
        return self._tracker.state.selection_revision

    @property
    def last_decision(self) -> Decision | None:
        """The latest decision. Behind an adapter, this is how to learn a request's id."""
        return self._tracker.latest.decision

    def request(
        self,
        prompt: str | Prompt,
        *,
        model: str | None = None,
        max_output_tokens: int | None = None,
        providers: Iterable[str] | None = None,
        complete: Complete | None = None,
        tied_to: str | None = None,
        usage_kind: str = CONVERSATION,
    ) -> Request:
        """The attempt loop.

        `model` is a route, a bare model id or "auto", for this request alone. `providers` are
        the only providers, or routes, that the caller can reach. `complete` serves if the harness
        has none. `tied_to` keeps the request with the provider that gave `attempt.tie` that token.
        Another `usage_kind`, such as "title", marks a call that is no turn and is not retried.
        """
        if not isinstance(prompt, Prompt):
            prompt = Prompt(prompt)
        if model is not None:
            _check_model(model)
        if max_output_tokens is not None:
            check_count("max_output_tokens", max_output_tokens, 1)
        if isinstance(providers, str):
            raise TypeError("providers must be a collection of names, not one str")
        reach = None if providers is None else frozenset(providers)
        if reach:
            self._sessions.check_reach(reach)
        if usage_kind != CONVERSATION and not is_id(usage_kind):
            raise ValueError(f"usage_kind is {ID_RULE}")
        return Request(
            tracker=self._tracker,
            prompt=prompt,
            model=model,
            max_output_tokens=max_output_tokens,
            providers=reach,
            complete=complete,
            side_call=None if usage_kind == CONVERSATION else SideCall(usage_kind),
            tied_to=tied_to,
        )

    async def select(self, model: str, *, expected_revision: int | None = None) -> None:
        """Store "auto" or a route as this session's choice, from the next attempt on."""
        _check_model(model)
        system, route = self._tracker.runtime.system, None
        if model != AUTO:
            policy = await system.reader.newest_policy()
            resolved = system.catalogue.current.names(policy).resolve(model)
            if isinstance(resolved, Refusal):
                raise resolved.error()
            route = resolved
        self._tracker.update(await system.commit(Select(self.id, route, expected_revision)))

    def task(
        self, scope: str, *, max_tokens: int | None = None, max_seconds: float | None = None
    ) -> Task:
        """Count this session's requests toward the task named `scope`. A limit of 0 is none."""
        return Task(self._tracker, scope, max_tokens, max_seconds)

    async def budgets(self) -> list[dict[str, Any]]:
        """Each budget that this session counts toward, with what is spent and what is left."""
        system, state = self._tracker.runtime.system, self._tracker.state
        policy = await system.reader.newest_policy()
        day = policy.day(system.clock.now())
        limits = Limits.of(policy, state.user_id, state.claimed_groups, day)
        return await describe(system.reader, limits.budgets, policy)

    async def child(self, id: str) -> "Session":
        """A subagent's session. It takes this one's identity, selection and task."""
        return await self._sessions.open(id, parent=self.id)

    async def fork(self, id: str) -> "Session":
        """A copy that goes its own way. It takes this one's identity and selection."""
        return await self._sessions.open(id, parent=self.id, fork=True)


def _check_model(model: object) -> None:
    if not is_id(model):
        raise GovernorError(Code.MODEL_NOT_FOUND, f"a model's name is {ID_RULE}")
