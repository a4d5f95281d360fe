"""Recomputing what the ledger claims from its own rows."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

import msgpack
from attrs import frozen

from ...protocol import codec
from ...protocol.canonical import weights_from
from ...protocol.decision import FIELDS
from ...protocol.quota.prices import MAX_NANOS, price, weigh
from ..backends.sql import Db
from ..query import query
from ..tables.balances import key_of
from ..tables.decisions import accounts_from, hash_of

_Key = tuple[str, str, str]  # of a row in `balances`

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
        f" LEFT JOIN set_aside_charges s {_ON_ID}"
        " WHERE d.route_id IS NOT NULL AND u.id IS NULL AND h.owner IS NULL AND s.cause IS NULL"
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


@frozen(kw_only=True)
class Verification:
    """Whether the ledger's totals, charges and hashes agree with its rows."""

    ok: bool
    decisions: int
    usage_rows: int
    differences: tuple[str, ...]
    """The first hundred."""


@query
def verify(db: Db) -> Verification:
    differences = tuple(islice(_differences(db), MAX_DIFFERENCES))
    return Verification(
        ok=not differences,
        decisions=db.value("SELECT count(*) FROM routing_decisions"),
        usage_rows=db.value("SELECT count(*) FROM usage_events"),
        differences=differences,
    )


def _differences(db: Db) -> Iterator[str]:
    for damage in db.damage():
        yield f"the file is damaged: {damage}"
    yield from _totals(db)
    for *row, stored in db.scan("routing_decisions", f"{', '.join(FIELDS)}, decision_hash"):
        if hash_of(row) != stored:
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
    spent: Counter[_Key] = Counter()
    held: Counter[_Key] = Counter()
    granted: Counter[_Key] = Counter()

    def add(totals: Counter[_Key], limits: str, user: str, day: str, nanos: int) -> None:
        for account in accounts_from(limits, user, day):
            totals[key_of(account)] += nanos

    for attempt, limits, user, day, nanos, weights, ppm, tokens_per_credit, *counts in db.scan(
        "usage_events",
        f"{_ID}, limits, user_id, day, credit_nanos, weights, multiplier_ppm, tokens_per_credit,"
        " input_tokens, output_tokens, cache_read_tokens, cache_write_tokens",
    ):
        add(spent, limits, user, day, nanos)
        cost = price(weigh(counts, weights_from(weights)), ppm, tokens_per_credit or 1)
        if nanos != min(cost, MAX_NANOS):
            yield f"attempt {attempt} is not charged what its tokens cost"
    for row in db.stream("SELECT * FROM pruned_charges"):
        add(spent, *row)
    for row in db.run(
        "SELECT limits, user_id, day, credit_nanos"
        f" FROM set_aside_charges JOIN routing_decisions {_ON_ID}"
    ):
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
