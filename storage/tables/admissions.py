"""Storing decisions. This transaction is the final word on quota, policy and session state."""

from collections.abc import Sequence
from enum import Enum, auto

from ...protocol.config.policy import Policy
from ...protocol.decision import CORE_COLUMNS, Decision, hash_row
from ...protocol.messages import Proposal
from ...protocol.quota.limits import Hold
from ...protocol.quota.tally import NoRoom, Tally, TooFast
from ...protocol.quota.tasks import TaskSpend
from ...protocol.records import SessionState
from ..backends.sql import Bulk, Db
from . import sessions, tasks


class Ruling(Enum):
    STORED = auto()
    STALE_POLICY = auto()
    OVERDUE = auto()  # its task is exhausted, and the decision does not say so
    CONFLICT = auto()  # this id is stored with another hash


Verdict = Ruling | SessionState | NoRoom | TooFast
"""Besides a ruling: the session as it now is, or the limit that stopped it."""

Admission = tuple[Proposal, Hold | None]

_COLUMNS = ", ".join((*CORE_COLUMNS, "decision_hash"))
_KNOWN = Bulk(
    "request, attempt",
    "SELECT request, attempt, decision_hash FROM batch CROSS JOIN routing_decisions"
    " WHERE request_id = request AND fallback_index = attempt",
)
_DECISIONS = Bulk(_COLUMNS, f"INSERT INTO routing_decisions ({_COLUMNS}) SELECT * FROM batch")
_HOLDS = Bulk("request_id, fallback_index, owner, nanos", "INSERT INTO holds SELECT * FROM batch")
_PENDING = Bulk(
    "request_id, fallback_index, owner", "INSERT INTO pending_decisions SELECT * FROM batch"
)
_CONFIRM = Bulk(
    "request, attempt",
    "DELETE FROM pending_decisions WHERE (request_id, fallback_index) IN (SELECT * FROM batch)",
)
_CANDIDATE_SETS = Bulk(
    "digest, body",
    "INSERT INTO candidate_sets SELECT * FROM batch WHERE true ON CONFLICT DO NOTHING",
)
_LAST_REQUESTS = Bulk(
    "session, request, moment",
    "UPDATE sessions SET last_request_id = request, used_at = moment FROM batch WHERE id = session",
)


def admit(
    db: Db,
    admissions: Sequence[Admission],
    policy: Policy,
    tally: Tally,
    owner: str,
    logged: bool,
) -> list[Verdict]:
    """`logged`: there is a conversation log, so decisions are stored as pending."""
    keys = [(p.decision.request_id, p.decision.fallback_index) for p, _ in admissions]
    known = {(request, index): digest for request, index, digest in db.bulk(_KNOWN, keys)}
    changed = sessions.changed(db, [proposal.admit.session for proposal, _ in admissions])
    spends = tasks.spends(db, [hold.task[:2] for _, hold in admissions if hold and hold.task])
    verdicts: list[Verdict] = []
    decisions, holds, pending, on_tasks, candidate_sets, last_requests = [], [], [], [], {}, {}

    for key, (proposal, hold) in zip(keys, admissions, strict=True):
        decision, session = proposal.decision, proposal.admit.session
        if key in known:
            same = known[key] == decision.decision_hash
            verdicts.append(Ruling.STORED if same else Ruling.CONFLICT)
            continue
        if (
            session.id in changed
            and (now := sessions.current(session, changed[session.id])) != session
        ):
            verdicts.append(now)
            continue
        if proposal.policy.revision != policy.revision:
            verdicts.append(Ruling.STALE_POLICY)
            continue
        if hold is not None:
            if hold.task and _is_overdue(proposal, spends[hold.task[:2]]):
                verdicts.append(Ruling.OVERDUE)
                continue
            if stop := tally.admit(hold, decision.created_at):
                verdicts.append(stop)
                continue
            holds.append((*key, owner, hold.nanos))
            if hold.task and spends[hold.task[:2]].started_at is None:
                on_tasks.append(proposal)
        row = decision.row()
        decisions.append((*row, hash_row(row)))
        candidate_sets[decision.candidate_set.digest] = decision.candidate_set.body
        if proposal.admit.errand is None:
            if changed.get(session.id, session) == session:
                last_requests[session.id] = session.id, decision.request_id, decision.created_at
            if logged:
                pending.append((*key, owner))
        verdicts.append(Ruling.STORED)

    db.bulk(_CANDIDATE_SETS, sorted(candidate_sets.items()))  # one order, so no deadlock
    db.bulk(_DECISIONS, decisions)
    db.bulk(_HOLDS, holds)
    db.bulk(_LAST_REQUESTS, list(last_requests.values()))
    db.bulk(_PENDING, pending)
    tasks.start(db, on_tasks)
    return verdicts


def _is_overdue(proposal: Proposal, spend: TaskSpend) -> bool:
    """A turn's first request always goes out."""
    request, limits = proposal.admit, proposal.admit.session.task
    if limits is None or request.finalize or not request.prompt.tool_result:
        return False
    return limits.is_exhausted(spend, proposal.decision.created_at)


def confirm(db: Db, decisions: Sequence[Decision]) -> None:
    db.bulk(_CONFIRM, [(decision.request_id, decision.fallback_index) for decision in decisions])
