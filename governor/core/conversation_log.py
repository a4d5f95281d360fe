"""A decision's last two steps when the harness keeps a log: append it, then commit it."""

from contextlib import suppress

import anyio

from ..actors.runtime.replies import Future
from ..protocol.commands import Confirm
from ..protocol.decision import Decision
from ..protocol.errors import Code, GovernorError, Refusal
from .runtime import Runtime

_WHO, _FAILED = "the conversation log", Code.AUDIT_PERSIST_FAILED


def failure(error: GovernorError) -> Refusal:
    """With a log, a storage fault at any step is a failure to audit."""
    code = _FAILED if error.code is Code.GOVERNOR_STORAGE_UNAVAILABLE else error.code
    return Refusal(code, error.message, error.retry_after)


async def commit(runtime: Runtime, decision: Decision, *, appended: bool = False) -> None:
    system = runtime.system
    append = system.harness.append_decision
    assert append is not None
    if not appended and not await system.callbacks.ask(_WHO, _FAILED, _is_true, append, decision):
        raise GovernorError(_FAILED, f"{_WHO} did not acknowledge the decision with True")
    stored: Future[None] = runtime.post(lambda reply: Confirm(reply, decision), has_place=True)
    await stored.get()


async def reconcile(runtime: Runtime) -> None:
    """Finish what a crash left pending. What cannot be finished shows in `health()`."""
    system = runtime.system
    harness, left = system.harness, system.ledger.unconfirmed
    system.ledger.unconfirmed = []
    # One time limit for all, so that a log that hangs cannot hold up the start for long.
    with anyio.move_on_after(system.callbacks.seconds):
        for decision in left if harness.append_decision else ():
            with suppress(GovernorError):
                appended = harness.has_decision is not None and await system.callbacks.ask(
                    _WHO, _FAILED, _is_true, harness.has_decision, decision
                )
                await commit(runtime, decision, appended=appended)


def _is_true(answer: object) -> bool:
    return answer is True
