"""Fitting a request to its route: renaming, dropping or clamping what the route will not take."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from attrs import frozen

from .quirks import CHAT_LIMIT_KEYS, TUNING, Quirks

_LEAST_THINKING_TOKENS = 1024


class Fitted(NamedTuple):
    body: dict[str, Any]
    changes: tuple[str, ...]  # by name, such as `temperature:dropped`


@frozen(kw_only=True)
class Fitting:
    """One request, on its way to one route."""

    body: Mapping[str, Any]
    limit_keys: tuple[str, ...]  # under which its API takes an output limit; the first is usual
    output_limit: int | None  # that the governor admitted, for all of its choices together
    must_bind: bool  # a hard cap depends on that limit
    is_named: bool  # the caller chose the model, so the caller's own settings stay
    ours: Collection[str] = ()  # the keys that the governor or its adapter added
    droppable: Collection[str] = ()  # the keys that the policy says to drop

    def to(self, quirks: Quirks) -> Fitted:
        body, changes = dict(self.body), list[str]()
        if self.limit_keys:
            self._set_limit(body, quirks, changes)
        for old, new in quirks.renamed.items():
            if old in body and new not in body:
                body[new] = body.pop(old)
                changes.append(f"{old}:renamed")
        for key in sorted(quirks.rejected & body.keys()):
            if key in self.ours or key in self.droppable or (not self.is_named and key in TUNING):
                del body[key]
                changes.append(f"{key}:dropped")
        return Fitted(body, tuple(changes))

    def _set_limit(self, body: dict[str, Any], quirks: Quirks, changes: list[str]) -> None:
        given = [key for key in self.limit_keys if body.get(key) is not None]
        own = limit = body[given[0]] if given else None
        if self.output_limit is not None and own != 0:  # 0 only warms the cache
            limit = max(1, self.output_limit // (body.get("n") or 1))
            limit = limit if own is None else min(limit, own)
        if limit is None:
            return
        # A limit that the caller set for a model that it named gets the server's own answer.
        if quirks.max_output_tokens and not (self.is_named and limit == own):
            limit = min(limit, quirks.max_output_tokens)
        key = given[0] if given else self.limit_keys[0]
        if self.limit_keys == CHAT_LIMIT_KEYS:
            # Many servers ignore the newer key without a word, and none ignores the older.
            key = quirks.limit_key or (CHAT_LIMIT_KEYS[0] if self.must_bind else key)
        for other in given:
            del body[other]
        body[key] = limit
        if given and key != given[0]:
            changes.append(f"{given[0]}:renamed")
        if limit != own:
            changes.append(f"{key}:{'added' if own is None else 'lowered'}")
            self._fit_thinking(body, limit, changes)

    def _fit_thinking(self, body: dict[str, Any], limit: int, changes: list[str]) -> None:
        """Anthropic's budget must be below the output limit. A quarter is left for the answer."""
        thinking = body.get("thinking")
        budget = thinking.get("budget_tokens") if isinstance(thinking, Mapping) else None
        if not isinstance(budget, int) or budget < limit:
            return
        if limit > _LEAST_THINKING_TOKENS:
            budget = max(_LEAST_THINKING_TOKENS, limit * 3 // 4)
            body["thinking"] = {**body["thinking"], "budget_tokens": budget}
            changes.append("thinking.budget_tokens:lowered")
        elif not self.is_named:
            del body["thinking"]
            changes.append("thinking:dropped")
