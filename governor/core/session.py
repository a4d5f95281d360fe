"""A conversation, bound to one user."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal
from weakref import WeakValueDictionary

from ..actors.runtime.replies import Future
from ..admin.balances import describe
from ..protocol.commands import Select
from ..protocol.config.policy import Policy
from ..protocol.config.routes import split_route
from ..protocol.config.schema import suggest
from ..protocol.decision import Decision
from ..protocol.errors import Code, GovernorError, Refusal
from ..protocol.host import Complete
from ..protocol.messages import Errand, OpenSession
from ..protocol.quota.limits import Limits
from ..protocol.records import OpenedSession, SessionState
from ..protocol.values import AUTO, CONVERSATION, ID_RULE, Prompt, check_count, is_blank, is_id
from ..storage.backends.sql import Db
from ..storage.tables import policies
from .cursor import Cursor
from .request import Request
from .runtime import Runtime
from .task import Task

_CHECKED_REACHES = 100


class Sessions:
    """Opens sessions. All handles on one session share a cursor."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._cursors: WeakValueDictionary[str, Cursor] = WeakValueDictionary()
        self.reaches: set[frozenset[str]] = set()

    def check_reach(self, reach: frozenset[str]) -> None:
        """A misspelt provider would quietly leave its models out."""
        system = self._runtime.system
        if len(self.reaches) < _CHECKED_REACHES:
            self.reaches.add(reach)
            routes = system.catalogue.merge(system.ledger.policy.models)
            known = {*routes, *(split_route(route)[0] for route in routes)}
            for name in sorted(reach - known, key=str):
                advice = suggest(str(name), known)
                self._runtime.warn_once(
                    f"the policy has no model for the provider {name!r}{advice}"
                )

    async def open(
        self,
        id: str,
        user: str | None = None,
        headers: Mapping[str, str] | None = None,
        peer: str | None = None,
        parent: str | None = None,
        fork: bool = False,
    ) -> "Session":
        check_id("session", id)
        for name, value in (("user", user), ("session", parent)):
            if value is not None:
                check_id(name, value)
        if elder := self._cursors.get(parent or ""):
            await elder.catch_up()
        reply: Future[OpenedSession] = self._runtime.expect()
        request = OpenSession(reply, id, user, headers, peer, parent, fork)
        self._runtime.system.identity.send(request)
        opened = await reply.get()
        cursor = self._cursors.get(id)
        if cursor is None or cursor.state.user_id != opened.state.user_id:
            cursor = self._cursors[id] = Cursor(self._runtime, opened)
        else:
            cursor.resume(opened)
        return Session(self, cursor)


def check_id(kind: str, value: object) -> None:
    if not is_id(value):
        code = Code.IDENTITY_REQUIRED if is_blank(value) else Code.IDENTITY_INVALID
        raise GovernorError(code, f"a {kind} id is {ID_RULE}")


class Session:
    """Get one from `Governor.session`. It needs no closing."""

    def __init__(self, sessions: Sessions, cursor: Cursor) -> None:
        self._sessions = sessions
        self._cursor = cursor

    @property
    def id(self) -> str:
        return self._cursor.state.id

    @property
    def user_id(self) -> str:
        return self._cursor.state.user_id

    @property
    def selection_mode(self) -> Literal["auto", "manual"]:
        return self._cursor.state.selection_mode

    @property
    def manual_route(self) -> str | None:
        """The last route that was selected, which is remembered while the mode is Auto."""
        return self._cursor.state.manual_route

    @property
    def selection_revision(self) -> int:
        return self._cursor.state.selection_revision

    @property
    def last_decision(self) -> Decision | None:
        """The latest decision. Behind an adapter, this is how to learn a request's id."""
        return self._cursor.last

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
        if reach and reach not in self._sessions.reaches:
            self._sessions.check_reach(reach)
        errand = None
        if usage_kind != CONVERSATION:
            if not is_id(usage_kind):
                raise ValueError(f"usage_kind is {ID_RULE}")
            errand = Errand(usage_kind)
        return Request(
            self._cursor, prompt, model, max_output_tokens, reach, complete, errand, tied_to
        )

    async def select(self, model: str, *, expected_revision: int | None = None) -> None:
        """Store "auto" or a route as this session's choice, from the next attempt on."""
        _check_model(model)
        runtime = self._cursor.runtime
        catalogue = runtime.system.catalogue

        def resolve(policy: Policy) -> str | Refusal | None:
            return None if model == AUTO else catalogue.names(policy).resolve(model)

        state: SessionState = await runtime.command(
            lambda reply: Select(reply, self.id, resolve, expected_revision)
        )
        self._cursor.update(state)

    def task(
        self, scope: str, *, max_tokens: int | None = None, max_seconds: float | None = None
    ) -> Task:
        """Count this session's requests toward the task named `scope`. A limit of 0 is none."""
        return Task(self._cursor, scope, max_tokens, max_seconds)

    async def budgets(self) -> list[dict[str, Any]]:
        """Each budget that this session counts toward, with what is spent and what is left."""
        runtime, state = self._cursor.runtime, self._cursor.state
        known, now = runtime.system.ledger.policy, runtime.system.clock.now()

        def read(db: Db) -> list[dict[str, Any]]:
            policy = policies.refresh(db, known)
            limits = Limits.of(policy, state.user_id, state.claimed_groups, policy.day(now))
            return describe(db, limits.budgets, policy)

        return await runtime.read(read, brief=True)

    async def child(self, id: str) -> "Session":
        """A subagent's session. It takes this one's identity, selection and task."""
        return await self._sessions.open(id, parent=self.id)

    async def fork(self, id: str) -> "Session":
        """A copy that goes its own way. It takes this one's identity and selection."""
        return await self._sessions.open(id, parent=self.id, fork=True)


def _check_model(model: object) -> None:
    if not is_id(model):
        raise GovernorError(Code.MODEL_NOT_FOUND, f"a model's name is {ID_RULE}")
