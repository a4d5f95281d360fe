"""One commit: everything that was waiting, in one transaction."""

from collections.abc import Mapping, Sequence

from attrs import Factory, define, frozen

from ..protocol.commands import (
    Bind,
    ChangePolicy,
    Command,
    Confirm,
    Flush,
    Forget,
    Note,
    Prune,
    Refund,
    Remember,
    ResetTask,
    Revoke,
    RotateKey,
    Select,
    SetTask,
    TopUp,
)
from ..protocol.config.policy import Policy
from ..protocol.errors import GovernorError
from ..protocol.quota.limits import Account, Balance, budgets_of
from ..protocol.quota.tally import Alert, Tally
from ..protocol.records import Act, Charge
from . import locks
from .backends.sql import Db
from .reports import rollups
from .tables import (
    accounts,
    adjustments,
    admissions,
    audit,
    charges,
    classifications,
    policies,
    retention,
    sessions,
    tasks,
)
from .tables.admissions import Admission, Verdict


@define
class Batch:
    now: int
    logged: bool = False  # whether there is a conversation log
    commands: list[Command] = Factory(list)
    charges: list[Charge] = Factory(list)
    admissions: list[Admission] = Factory(list)


@frozen
class Receipt:
    policy: Policy
    answers: Sequence[object]  # for each command: its answer, or a GovernorError
    verdicts: Sequence[Verdict]
    balances: Mapping[Account, Balance] | None  # if any attempt ended
    alerts: Sequence[Alert]


def apply(db: Db, batch: Batch, policy: Policy, owner: str, orphans: Sequence[Charge]) -> Receipt:
    """Changes and charges come first, so that they bind the admissions beside them."""
    ended = [*orphans, *batch.charges]
    holds = [charge.hold for charge in ended] + [hold for _, hold in batch.admissions if hold]
    if db.shared:
        locks.take(db, batch.commands, holds, (p.decision.user_id for p, _ in batch.admissions))
    policy = policies.refresh(db, policy)
    answers: list[object] = []
    for command in batch.commands:
        # A command checks before it writes, so one that is refused leaves nothing behind.
        try:
            answer = _obey(db, command, policy, batch.now)
        except GovernorError as error:
            answer = error.with_traceback(None)
        if isinstance(answer, Policy):
            policy = answer
        answers.append(answer)
    admissions.confirm(db, [c.decision for c in batch.commands if isinstance(c, Confirm)])

    loaded = accounts.load(db, holds)
    tally = Tally(dict(loaded.balances), dict(loaded.rates))
    verdicts: Sequence[Verdict] = ()
    alerts: list[Alert] = []
    if ended:
        charges.settle(db, ended, tally, batch.now)
        limits = budgets_of(charge.hold for charge in batch.charges)
        alerts += tally.alerts(limits, policy.rules.credits.alert_percents)
    for alert in alerts:
        act = Act("governor", "alert", alert.name or alert.kind)
        audit.record(db, act, policy, batch.now, alert)
    if batch.admissions:
        verdicts = admissions.admit(db, batch.admissions, policy, tally, owner, batch.logged)
    accounts.save(db, tally, loaded)
    return Receipt(policy, answers, verdicts, tally.balances if ended else None, alerts)


def _obey(db: Db, command: Command, policy: Policy, now: int) -> object:
    match command:
        case Confirm():
            pass  # these are applied together
        case Bind():
            return sessions.bind(db, policy, command, now)
        case Select():
            return sessions.select(db, policy, command, now)
        case Revoke():
            return sessions.revoke(db, policy, command, now)
        case SetTask():
            return sessions.set_task(db, command)
        case ResetTask():
            tasks.reset(db, command)
        case Remember():
            classifications.remember(db, command, now)
        case RotateKey():
            return classifications.rotate_key(db, policy, command, now)
        case ChangePolicy():
            return policies.change(db, policy, command, now)
        case TopUp():
            adjustments.top_up(db, policy, command, now)
        case Refund():
            return adjustments.refund(db, policy, command, now)
        case Forget():
            sessions.forget(db, policy, command, now)
        case Note():
            if command.act is not None:
                audit.record(db, command.act, policy, now)
            return rollups.fold(db, 5 * rollups.FOLD_ROWS)
        case Prune():
            return retention.prune(db, policy, now)
        case Flush():
            # A value that always differs, since SQLite skips a write that changes nothing.
            db.run("UPDATE ledger SET health_checks = health_checks + 1")
    return None
