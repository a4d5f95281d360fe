"""The canonical form of a decision: its stored row, which its hash is taken over.

This is a published format, so a version's list of columns never changes. To add a field to
`Decision`, give it a column that is NULL in older rows, and add a version that covers it.
"""

from collections.abc import Mapping
from functools import lru_cache
from hashlib import sha256

import orjson

from .quota.accounts import Limit
from .quota.prices import EQUAL_WEIGHTS, TokenWeights

_VERSION_1 = (
    *("request_id", "fallback_index", "usage_kind", "parent_request_id", "session_id", "user_id"),
    *("turn", "step", "created_at", "day", "config_revision", "selection_mode", "routing_mode"),
    *("strategy", "task_type", "complexity", "difficulty", "confidence", "classifier_source"),
    *("classifier_reason", "context_tokens", "images", "tools", "minimum_quality", "route_id"),
    *("error_code", "multiplier_ppm", "weights", "tokens_per_credit", "quality", "baseline_ppm"),
    *("baseline_weights", "baseline_quality", "max_output_tokens", "limits", "stopped_by"),
    *("task_scope", "finalize", "causes", "changed_fields", "candidate_set"),
)
HASH_VERSIONS = [frozenset(_VERSION_1)]
"""The columns that each version covers, oldest first. Each has all those of the one before."""


def hash_row(row: Mapping[str, object]) -> str:
    """A row's version is the oldest that covers every column in which it has a value."""
    for covered in HASH_VERSIONS:
        others = row.keys() - covered
        if all(row[column] is None for column in others):
            break
    document = {name: row[name] for name in covered} if others else row
    return sha256(orjson.dumps(document, option=orjson.OPT_SORT_KEYS)).hexdigest()


@lru_cache(1024)
def weights_text(weights: TokenWeights) -> str:
    return "" if weights == EQUAL_WEIGHTS else ",".join(map(str, weights))


@lru_cache(1024)
def weights_from(text: str) -> TokenWeights:
    return TokenWeights(*map(int, text.split(","))) if text else EQUAL_WEIGHTS


@lru_cache(1024)
def limits_text(limits: tuple[Limit, ...]) -> str:
    return "\t".join(map(str, limits))
