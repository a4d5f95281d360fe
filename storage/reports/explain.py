"""One request's story."""

from typing import Any, Literal

from attrs import frozen

from ...protocol.decision import Decision
from ...protocol.records import AttemptState
from ..backends.sql import Db
from ..query import query
from ..tables import decisions


@frozen(kw_only=True)
class Step:
    """One decision of a request. A refusal has no state, and an attempt in flight no usage."""

    decision: Decision
    audit_state: Literal["pending", "committed"]
    state: AttemptState | None
    usage: dict[str, Any] | None


@query
def steps(db: Db, request_id: str) -> list[Step]:
    found, this = [], "request_id = ? AND fallback_index = ?"
    condition = "request_id = ? OR parent_request_id = ? ORDER BY id"
    for decision in decisions.where(db, condition, request_id, request_id):
        key = decision.request_id, decision.fallback_index
        usage = next(iter(db.records(f"SELECT * FROM usage_events WHERE {this}", *key)), None)
        pending = db.run(f"SELECT 1 FROM pending_decisions WHERE {this}", *key)
        state: AttemptState | None = usage["state"] if usage else None
        if state is None and decision.route_id:
            state = "not_dispatched" if pending else "dispatch_started"
        found.append(
            Step(
                decision=decision,
                audit_state="pending" if pending else "committed",
                state=state,
                usage=usage,
            )
        )
    return found
