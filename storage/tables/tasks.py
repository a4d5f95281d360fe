"""Task budgets in the ledger.

A generation is the UUIDv7 of its reset, so a request counts if its own id is later.
"""

from collections.abc import Iterable

from ...protocol.commands import ResetTask
from ...protocol.messages import Proposal
from ...protocol.quota.tasks import TaskKey, TaskSpend
from ...protocol.records import Charge
from ...protocol.values import MAX_TOKENS
from ..backends.sql import Bulk, Db

_KEY = "family = task_family AND scope = task_scope"
_READ = Bulk(
    "task_family, task_scope",
    f"SELECT family, scope, tokens, started_at FROM batch CROSS JOIN tasks WHERE {_KEY}",
)
_START = Bulk(
    "task_family, task_scope, began",
    "INSERT INTO tasks SELECT task_family, task_scope, '', began, 0 FROM batch WHERE true"
    " ON CONFLICT (family, scope) DO UPDATE SET started_at = excluded.started_at"
    " WHERE tasks.started_at IS NULL",
)
_ADD = Bulk(
    "task_family, task_scope, request, used",
    f"UPDATE tasks SET tokens = min({MAX_TOKENS}, tokens + coalesce("
    f"(SELECT sum(used) FROM batch WHERE {_KEY} AND request > generation), 0))"
    " WHERE (family, scope) IN (SELECT task_family, task_scope FROM batch)",
)


def spends(db: Db, keys: Iterable[TaskKey]) -> dict[TaskKey, TaskSpend]:
    found = dict.fromkeys(keys, TaskSpend())
    for family, scope, *spend in db.bulk(_READ, list(found)):
        found[family, scope] = TaskSpend(*spend)
    return found


def start(db: Db, proposals: Iterable[Proposal]) -> None:
    began = {p.admit.session.task_key: p.admit.began for p in proposals}
    db.bulk(_START, [(*key, moment) for key, moment in began.items() if key])


def add(db: Db, charges: Iterable[Charge]) -> None:
    rows = [
        (*charge.hold.task, min(charge.bill.usage.total_tokens, MAX_TOKENS))
        for charge in charges
        if charge.hold.task
    ]
    db.bulk(_ADD, rows)


def reset(db: Db, message: ResetTask) -> None:
    db.run(
        "INSERT INTO tasks VALUES (?, ?, ?, NULL, 0) ON CONFLICT (family, scope) DO UPDATE"
        " SET generation = excluded.generation, started_at = NULL, tokens = 0"
        " WHERE tasks.generation < excluded.generation",
        *message.key,
        message.generation,
    )
