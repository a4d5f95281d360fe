"""Recomputing what the ledger claims from its own rows."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

import msgpack
from attrs import frozen

from ...protocol import codec
from ...protocol.decision import CORE_COLUMNS, hash_row
from ...protocol.quota.limits import Account, counted_toward
from ...protocol.quota.prices import MAX_NANOS, price, weigh
from ..backends.sql import Db

MAX_DIFFERENCES = 100
_ID = "request_id || ':' || fallback_index"
_ON_ID = "USING (request_id, fallback_index)"
_LOOSE_ENDS = {
    "has a usage row but no decision": (
        f"usage_events u LEFT JOIN routing_decisions d {_ON_ID} WHERE d.id IS NULL"
        " AND u.day >= (SELECT decisions_from FROM ledger)"
    ),
    "was admitted, but has neither a hold nor a usage row": (
        f"routing_decisions d LEFT JOIN usage_events u {_ON_ID} LEFT JOIN holds h {_ON_ID}"
        " WHERE d.route_id IS NOT NULL AND u.id IS NULL AND h.owner IS NULL"
        " AND d.day >= (SELECT usage_from FROM ledger)"
    ),
    "has ended, but still has a hold": f"holds JOIN usage_events {_ON_ID}",
    "is billed to another user, route or rate than its decision's": (
        f"usage_events u JOIN routing_decisions d {_ON_ID}"
        " WHERE (u.user_id, u.route_id, u.multiplier_ppm, u.tokens_per_credit)"
        " != (d.user_id, d.route_id, d.multiplier_ppm, d.tokens_per_credit)"
    ),
    "has lost its candidates": (
        "routing_decisions LEFT JOIN candidate_sets ON digest = candidate_set WHERE digest IS NULL"
    ),
}


@frozen
class Verification:
    ok: bool
    decisions: int
    usage_rows: int
    differences: tuple[str, ...]
    """The first hundred."""


def verify(db: Db) -> Verification:
    differences = tuple(islice(_differences(db), MAX_DIFFERENCES))
    counts = (db.value(f"SELECT count(*) FROM {t}") for t in ("routing_decisions", "usage_events"))
    return Verification(not differences, next(counts), next(counts), differences)


def _differences(db: Db) -> Iterator[str]:
    for damage in db.damage():
        yield f"the file is damaged: {damage}"
    yield from _totals(db)
    for *row, stored in db.scan("routing_decisions", f"{', '.join(CORE_COLUMNS)}, decision_hash"):
        if hash_row(row) != stored:
            yield f"decision {row[0]}:{row[1]} does not match its hash"
    for digest, body in db.stream("SELECT digest, body FROM candidate_sets"):
        try:
            intact = codec.digest(msgpack.unpackb(body)) == digest
        except (ValueError, TypeError):
            intact = False
        if not intact:
            yield f"candidate set {digest} does not match its digest"
    for problem, rows in _LOOSE_ENDS.items():
        for (attempt,) in db.run(f"SELECT {_ID} FROM {rows} LIMIT {MAX_DIFFERENCES}"):
            yield f"attempt {attempt} {problem}"


def _totals(db: Db) -> Iterator[str]:
    spent: Counter[Account] = Counter()
    held: Counter[Account] = Counter()
    granted: Counter[Account] = Counter()

    def add(totals: Counter[Account], labels: str, user: str, day: str, nanos: int) -> None:
        for account in counted_toward(labels, user, day):
            totals[account] += nanos

    for attempt, labels, user, day, nanos, weights, ppm, tokens_per_credit, *counts in db.scan(
        "usage_events",
        f"{_ID}, limits, user_id, day, credit_nanos, weights, multiplier_ppm, tokens_per_credit,"
        " input_tokens, output_tokens, cache_read_tokens, cache_write_tokens",
    ):
        add(spent, labels, user, day, nanos)
        if nanos != min(price(weigh(counts, weights), ppm, tokens_per_credit or 1), MAX_NANOS):
            yield f"attempt {attempt} is not charged what its tokens cost"
    for row in db.stream("SELECT * FROM pruned_charges"):
        add(spent, *row)
    for row in db.run(
        f"SELECT limits, user_id, day, nanos FROM holds JOIN routing_decisions {_ON_ID}"
    ):
        add(held, *row)
    for kind, name, period, nanos in db.stream(
        "SELECT kind, name, period, credit_nanos FROM adjustments"
    ):
        granted[kind, name, period] += nanos
    totals = {
        (kind, name, period): tuple(balance)
        for kind, name, period, *balance in db.stream(
            "SELECT kind, name, period, spent_nanos, held_nanos, granted_nanos FROM balances"
        )
    }
    for account in sorted({*totals, *spent, *held, *granted}):
        stored = totals.get(account, (0, 0, 0))
        summed = min(spent[account], MAX_NANOS), held[account], granted[account]
        if stored != summed:
            yield f"{account}: spent, held and granted are {stored}, the rows say {summed}"
