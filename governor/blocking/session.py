"""Sessions and tasks, for a synchronous program."""

from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any, Literal

from ..core import request, session, task
from ..protocol.decision import Decision
from ..protocol.errors import Code, GovernorError
from .processes import PerProcess
from .request import Request
from .thread import GovernorThread
from .wrapper import Wrapper, blocking, parameters_of


class Session(Wrapper[session.Session]):
    """A conversation, bound to one user. Get one from `Governor.session`. It needs no closing."""

    def __init__(self, thread: PerProcess[GovernorThread], wrapped: session.Session) -> None:
        self._id, self._user_id = wrapped.id, wrapped.user_id
        super().__init__(thread, wrapped, partial(_resume, thread, self._id, self._user_id))

    @property
    def id(self) -> str:
        """The id that it was opened with."""
        return self._id

    @property
    def user_id(self) -> str:
        """The user that it is bound to."""
        return self._user_id

    @property
    def selection_mode(self) -> Literal["auto", "manual"]:
        """Whether the governor chooses the model, or the selected route serves."""
        return self._wrapped.get().selection_mode

    @property
    def manual_route(self) -> str | None:
        """The last route that was selected, which is remembered while the mode is Auto."""
        return self._wrapped.get().manual_route

    @property
    def selection_revision(self) -> int:
        """What to give `select` as `expected_revision`."""
        return self._wrapped.get().selection_revision

    @property
    def last_decision(self) -> Decision | None:
        """The latest decision. Behind an adapter, this is how to learn a request's id."""
        return self._wrapped.get().last_decision

    select = blocking(session.Session.select)
    budgets = blocking(session.Session.budgets)

    @parameters_of(session.Session.request)
    def request(self, /, *arguments: Any, **options: Any) -> Request:
        def make() -> request.Request:
            return self._wrapped.get().request(*arguments, **options)

        return Request(self._thread, make(), make)

    @parameters_of(session.Session.task)
    def task(self, /, *arguments: Any, **options: Any) -> "Task":
        made = self._call(lambda wrapped: _stored(wrapped.task(*arguments, **options)))
        return Task(self._thread, made, lambda: _moved(made, self._wrapped.get()))

    def child(self, id: str) -> "Session":
        """A subagent's session. It takes this one's identity, selection and task."""
        return Session(self._thread, self._call(lambda wrapped: wrapped.child(id)))

    def fork(self, id: str) -> "Session":
        """A copy that goes its own way. It takes this one's identity and selection."""
        return Session(self._thread, self._call(lambda wrapped: wrapped.fork(id)))


class Task(Wrapper[task.Task]):
    """A handle on a task budget. Get one from `Session.task`."""

    @property
    def scope(self) -> str:
        """The task's name."""
        return self._wrapped.get().scope

    def status(self) -> task.TaskStatus:
        """The tokens and seconds that it has used, and whether its budget has run out."""
        return self._call(task.Task.status)

    def reset(self) -> None:
        """Start the counter and the clock afresh. Requests that began earlier no longer count."""
        self._call(task.Task.reset)
        self._call(_stored)


def _resume(thread: PerProcess[GovernorThread], id: str, user_id: str) -> session.Session:
    """Open a stored session in a forked child, with its binding as it stands.

    Naming the user would renew the binding, and so clear its expiry. Naming the session as its
    own parent keeps one that has been deleted from being made anew for the local user.
    """
    running = thread.get()
    resumed = running.portal.call(lambda: running.governor.session(id, parent=id))
    if resumed.user_id != user_id:
        raise GovernorError(Code.IDENTITY_INVALID, "this session belongs to another user")
    return resumed


async def _stored(handle: task.Task) -> task.Task:
    """Wait until the task's changes are in the ledger, where a forked child will look for them."""
    with suppress(GovernorError):  # the next request tries again, and raises
        await handle.status()
    return handle


def _moved(handle: task.Task, to: session.Session) -> task.Task:
    """The same task on a resumed session. `Session.task` would make it the current one again."""
    moved = copy(handle)
    moved._tracker = to._tracker
    return moved
