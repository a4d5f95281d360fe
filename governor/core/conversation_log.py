"""A decision's last two steps when the harness keeps a log: append it, then commit it."""

from collections.abc import Sequence
from contextlib import suppress

import anyio

from ..actors.system import System
from ..protocol.commands import Confirm
from ..protocol.decision import Decision
from ..protocol.errors import Code, GovernorError, Refusal
from ..protocol.records import AttemptKey

_WHO, _FAILED = "the conversation log", Code.AUDIT_PERSIST_FAILED


def failure(error: GovernorError) -> Refusal:
    """With a log, a storage fault at any step is a failure to audit."""
    code = _FAILED if error.code is Code.GOVERNOR_STORAGE_UNAVAILABLE else error.code
    return Refusal(code, error.message, error.retry_after)


async def commit(system: System, decision: Decision, *, appended: bool = False) -> None:
    append = system.harness.append_decision
    assert append is not None
    if not appended and not await system.callbacks.ask(_WHO, _FAILED, _is_true, append, decision):
        raise GovernorError(_FAILED, f"{_WHO} did not acknowledge the decision with True")
    key = AttemptKey(decision.request_id, decision.fallback_index)
    await system.post(Confirm(key), has_place=True).get()


async def reconcile(system: System, pending: Sequence[Decision]) -> None:
    """Finish what a crash left pending. What cannot be finished shows in `health()`."""
    harness = system.harness
    # One time limit for all, so that a log that hangs cannot hold up the start for long.
    with anyio.move_on_after(system.callbacks.seconds):
        for decision in pending if harness.append_decision else ():
            with suppress(GovernorError):
                appended = harness.has_decision is not None and await system.callbacks.ask(
                    _WHO, _FAILED, _is_true, harness.has_decision, decision
                )
                await commit(system, decision, appended=appended)


def _is_true(answer: object) -> bool:
    return answer is True
