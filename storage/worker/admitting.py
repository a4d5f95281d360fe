"""Storing decisions. This is the final word on quota, on the policy and on the session."""

from collections.abc import Sequence

from ...protocol.config.policy import Policy
from ...protocol.quota.tally import Tally
from ...protocol.sessions import SessionState
from ...protocol.values import CONVERSATION
from ..backends.sql import Db
from ..frames import Admission, Rejection, Verdict
from ..tables import decisions, holds, sessions, tasks


def admit(
    db: Db,
    admissions: Sequence[Admission],
    policy: Policy,
    tally: Tally,
    *,
    owner: str,
    logged: bool,
) -> list[Verdict]:
    """Judges them in order. One that is stored already is not stored again."""
    for admission in admissions:
        if lost := admission.lost_session:
            parent = None if lost.family == lost.id else lost.family
            sessions.insert(db, lost, parent, admission.column("created_at"))
    stored = decisions.stored_hashes(db, [admission.key for admission in admissions])
    changed = sessions.changed(
        db, [(each.column("session_id"), each.session_revision) for each in admissions]
    )
    tally.tasks = tasks.spends(db, [a.hold.task.key for a in admissions if a.hold and a.hold.task])

    verdicts: list[Verdict] = []
    accepted = []
    for admission in admissions:
        verdict: Verdict = None
        if stored and admission.key in stored:
            is_same = stored[admission.key] == decisions.hash_of(admission.row)
            verdicts.append(None if is_same else Rejection.CONFLICT)
            continue
        if admission.column("session_id") in changed:
            verdict = _judge_session(admission, changed[admission.column("session_id")], policy)
        if verdict is None and admission.policy_stamp != policy.stamp:
            verdict = Rejection.STALE_POLICY
        if verdict is None and admission.hold is not None:
            verdict = tally.admit(admission.hold, admission.column("created_at"))
        if verdict is None:
            accepted.append(admission)
        verdicts.append(verdict)

    decisions.insert(db, [a.row for a in accepted], [a.candidate_set for a in accepted])
    holds.insert(db, [(a.key, a.hold) for a in accepted if a.hold], owner)
    steps = (a.hold.task for a in accepted if a.hold and a.hold.task)
    tasks.start(db, [step for step in steps if tally.tasks[step.key].started_at is None])
    turns = [each for each in accepted if each.column("usage_kind") == CONVERSATION]
    if logged:
        decisions.mark_pending(db, [each.key for each in turns], owner)
    _note_last_requests(db, turns, changed)
    return verdicts


def _judge_session(admission: Admission, stored: SessionState | None, policy: Policy) -> Verdict:
    """For a session that some admission of the batch has a stale copy of."""
    if _is_same_session(admission, stored):
        return None if stored and stored.revision == admission.session_revision else stored
    if admission.hold is None:
        return None  # a refusal stays a refusal
    # Only retention deletes a session. Without it, the ledger must have gone back in time.
    if stored is None and policy.rules.retention.session_days is None:
        return Rejection.SESSION_LOST
    return Rejection.SESSION_DELETED


def _is_same_session(admission: Admission, stored: SessionState | None) -> bool:
    """Once a session has been deleted, someone else may take its id."""
    return stored is not None and stored.user_id == admission.column("user_id")


def _note_last_requests(
    db: Db, turns: Sequence[Admission], changed: dict[str, SessionState | None]
) -> None:
    latest = {}
    for each in turns:
        session = each.column("session_id")
        if session not in changed or _is_same_session(each, changed[session]):
            latest[session] = session, each.key.request_id, each.column("created_at")
    sessions.note_requests(db, latest.values())
