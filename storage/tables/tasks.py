"""`tasks`: what each task has spent.

A generation is the UUIDv7 of its reset, so a request counts if its own id is later.
"""

from collections.abc import Iterable

from ...protocol.commands import ResetTask
from ...protocol.quota.tasks import TaskKey, TaskSpend, TaskStep
from ...protocol.values import MAX_TOKENS
from ..backends.sql import Bulk, Db
from ..query import brief_query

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


@brief_query
def spends(db: Db, keys: list[TaskKey]) -> dict[TaskKey, TaskSpend]:
    found = dict.fromkeys(keys, TaskSpend())
    for family, scope, *spend in db.bulk(_READ, list(found)):
        found[TaskKey(family, scope)] = TaskSpend(*spend)
    return found


def start(db: Db, steps: Iterable[TaskStep]) -> None:
    began = {step.key: step.began for step in steps}
    db.bulk(_START, [(*key, moment) for key, moment in began.items()])


def add(db: Db, used: Iterable[tuple[TaskStep, int]]) -> None:
    """Count each step's tokens."""
    db.bulk(_ADD, [(*step.key, step.request_id, min(tokens, MAX_TOKENS)) for step, tokens in used])


def reset(db: Db, command: ResetTask) -> None:
    db.run(
        "INSERT INTO tasks VALUES (?, ?, ?, NULL, 0) ON CONFLICT (family, scope) DO UPDATE"
        " SET generation = excluded.generation, started_at = NULL, tokens = 0"
        " WHERE tasks.generation < excluded.generation",
        *command.key,
        command.generation,
    )
