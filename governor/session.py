"""A conversation, bound to one user."""

from collections.abc import Iterable
from typing import Literal

from .protocol.decision import Decision
from .protocol.errors import Code, GovernorError, Refusal
from .protocol.messages import Select
from .protocol.records import SessionState
from .protocol.routes import RouteNames
from .protocol.values import AUTO, ID_RULE, Prompt, check_count, is_id
from .request import Cursor, Request


class Session:
    """Get one from `Governor.session`. It needs no closing."""

    def __init__(self, cursor: Cursor) -> None:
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
    ) -> Request:
        """The attempt loop.

        `model` is a route, a bare model id or "auto", for this request alone. `providers` are
        the only ones that the caller can reach.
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
        return Request(self._cursor, prompt, model, max_output_tokens, reach)

    async def select(self, model: str, *, expected_revision: int | None = None) -> None:
        """Store "auto" or a route as this session's choice, from the next attempt on."""
        _check_model(model)
        runtime = self._cursor.runtime
        names = RouteNames(runtime.system.ledger.policy.models)
        found = None if model == AUTO else names.resolve(model)
        if isinstance(found, Refusal):
            raise found.error()
        route = found
        state: SessionState = await runtime.command(
            lambda reply: Select(reply, self.id, route, expected_revision)
        )
        self._cursor.update(state)


def _check_model(model: object) -> None:
    if not is_id(model):
        raise GovernorError(Code.MODEL_NOT_FOUND, f"a model's name is {ID_RULE}")
