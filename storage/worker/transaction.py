"""What one commit does. Commands and charges come first, so that they bind the admissions."""

from collections.abc import Sequence
from typing import Any

from attrs import frozen

from ...protocol import commands
from ...protocol.commands import AuditEntry, Command
from ...protocol.config.policy import Policy
from ...protocol.errors import GovernorError, Refusal
from ...protocol.quota.tally import Alert, Tally
from ..backends.sql import Db
from ..frames import Batch, Verdict
from ..reports import rollups
from ..tables import (
    adjustments,
    answers,
    audit,
    balances,
    classifications,
    decisions,
    policies,
    retention,
    sessions,
    tasks,
)
from ..tables.answers import Answers
from . import admitting, locks, settling
from .settling import Ending


@frozen
class Skipped(commands.Routine[Refusal]):
    """Stands in for a command that cannot be committed."""

    refusal: Refusal


@frozen(kw_only=True)
class Result:
    policy: Policy  # its rules alone
    answers: list[Any]
    verdicts: list[Verdict]
    alerts: list[Alert]
    tally: Tally
    lost_decisions: int


def apply(
    db: Db, batch: Batch, endings: Sequence[Ending], policy: Policy, *, owner: str, is_repeat: bool
) -> Result:
    """`endings` stand for the batch's charges. `is_repeat`: it may have been committed before."""
    holds = [ending.hold for ending in endings] + [a.hold for a in batch.admissions if a.hold]
    limits = list({hold.limits for hold in holds})
    if db.concurrent:
        locks.take(db, batch.commands, limits, (a.column("user_id") for a in batch.admissions))
    policy = policies.rules_in_force(db, policy)
    earlier = answers.recall(db, owner, batch.number) if is_repeat else Answers({}, [])

    given = []
    for position, command in enumerate(batch.commands):
        if position in earlier.by_position:
            given.append(earlier.by_position[position])
            continue
        try:
            given.append(_obey(db, command, policy, batch.now))
        except GovernorError as error:  # a command checks before it writes
            given.append(Refusal.of(error))
        if command.is_exclusive:
            policy = policies.rules_in_force(db, policy)
    decisions.confirm(db, [c.key for c in batch.commands if isinstance(c, commands.Confirm)])

    loaded = balances.load_tally(db, limits)
    tally = Tally(balances=dict(loaded.balances), rates=dict(loaded.rates))
    if policy.rules.credits.missing_usage == "free":
        endings = [settling.without_estimate(ending) for ending in endings]
    lost = settling.settle(db, endings, tally, batch.now) if endings else 0
    alerts = earlier.alerts + _raise_alerts(db, endings, tally, policy, batch.now)
    verdicts: list[Verdict] = []
    if batch.admissions:
        verdicts = admitting.admit(
            db, batch.admissions, policy, tally, owner=owner, logged=batch.logged
        )
    balances.save_tally(db, tally, loaded)

    once = {n: given[n] for n, command in enumerate(batch.commands) if not command.is_idempotent}
    if once or alerts:
        answers.store(
            db,
            Answers(once, alerts),
            owner=owner,
            batch=batch.number,
            oldest_needed=batch.oldest_unanswered,
            now=batch.now,
        )
    return Result(
        policy=policy,
        answers=given,
        verdicts=verdicts,
        alerts=alerts,
        tally=tally,
        lost_decisions=lost,
    )


def _raise_alerts(
    db: Db, endings: Sequence[Ending], tally: Tally, policy: Policy, now: int
) -> list[Alert]:
    distinct = dict.fromkeys(ending.hold.limits for ending in endings)
    budgets = dict.fromkeys(budget for limits in distinct for budget in limits.budgets)
    alerts = list(tally.alerts(budgets, policy.rules.credits.alert_percents))
    for alert in alerts:
        entry = AuditEntry("governor", "alert", alert.name or alert.kind)
        audit.record(db, entry, policy, now, alert)
    return alerts


def _obey(db: Db, command: Command[Any], policy: Policy, now: int) -> object:
    match command:
        case commands.Confirm():
            pass  # these are applied together
        case Skipped(refusal):
            return refusal
        case commands.Bind(opening):
            return sessions.bind(db, policy, opening, now)
        case commands.AdminBind(entry, opening):
            user = sessions.bind(db, policy, opening, now).state.user_id
            audit.record(db, entry, policy, now, {"user_id": user})
        case commands.Select():
            return sessions.select(db, command, now)
        case commands.Revoke(entry):
            count = sessions.revoke(db, command)
            audit.record(db, entry, policy, now, {"sessions": count})
            return count
        case commands.Forget(entry):
            sessions.forget(db, entry.target)
            audit.record(db, entry, policy, now)
        case commands.SetTask():
            return sessions.set_task(db, command)
        case commands.ResetTask():
            tasks.reset(db, command)
        case commands.CacheClassification():
            classifications.store(db, command, now)
        case commands.RotateKey(entry):
            return policies.rotate_key(db, policy, entry, now)
        case commands.ChangePolicy():
            return policies.change(db, policy, command, now)
        case commands.TopUp():
            adjustments.top_up(db, policy, command, now)
        case commands.Refund():
            return adjustments.refund(db, policy, command, now)
        case commands.AuditRead():
            if command.audit is not None:
                audit.record(db, command.audit, policy, now)
            may_fold = db.lock_totals(wait=command.needs_totals)
            return may_fold and rollups.fold(db, 5 * rollups.FOLD_ROWS)
        case commands.Prune():
            return retention.prune(db, policy, now)
        case commands.Flush():
            # A value that always differs, since SQLite skips a write that changes nothing.
            db.run("UPDATE ledger SET health_checks = health_checks + 1")
        case _:
            raise TypeError(f"{type(command).__name__} has no case here")
    return None
