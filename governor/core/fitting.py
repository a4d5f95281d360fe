"""Fitting one attempt's request to its route, and learning from the route's rejection of it."""

from collections.abc import Collection, Mapping
from typing import Any

from ..protocol.config.policy import Policy
from ..protocol.decision import Decision
from ..providers import known_routes, quirks, rejections
from ..providers.errors import ErrorReport
from ..providers.parameters import Fitted, Fitting
from ..providers.quirks import CHAT_LIMIT_KEYS, Quirks

Lessons = dict[str, Quirks]
"""By route."""


class Fitter:
    def __init__(
        self, decision: Decision, policy: Policy, *, lasting: Lessons, of_request: Lessons
    ) -> None:
        """`lasting` is what the process has learnt, and `of_request` what this request has."""
        self._decision, self._policy = decision, policy
        self._lasting, self._of_request = lasting, of_request
        self._route = decision.route_id or ""
        self._last: tuple[Fitting, Quirks, Fitted] | None = None

    @property
    def changes(self) -> tuple[str, ...]:
        return self._last[2].changes if self._last else ()

    def fit(
        self,
        body: Mapping[str, Any],
        *,
        limit_keys: tuple[str, ...],
        host: str | None,
        ours: Collection[str],
    ) -> dict[str, Any]:
        decision, route = self._decision, self._route
        model = self._policy.models.get(route)
        found = known_routes.quirks_of((model and model.same_as) or route, host, body)
        if model and (model.parameters.drop or model.parameters.rename):
            renamed = dict(model.parameters.rename)
            limit_key = next(filter(None, (renamed.get(key) for key in CHAT_LIMIT_KEYS)), None)
            found = Quirks(
                rejected=frozenset(model.parameters.drop),
                renamed=renamed,
                limit_key=limit_key if limit_key in CHAT_LIMIT_KEYS else None,
            ).over(found)
        for lessons in (self._lasting, self._of_request):
            found = lessons.get(route, quirks.NONE).over(found)
        fitting = Fitting(
            body=body,
            limit_keys=limit_keys,
            output_limit=decision.max_output_tokens,
            must_bind=self._policy.rules.credits.hard_cap,
            is_named=decision.strategy == "manual",
            ours=ours,
            droppable=model.parameters.drop if model else (),
        )
        fitted = fitting.to(found)
        self._last = fitting, found, fitted
        return fitted.body

    def learn(self, report: ErrorReport) -> bool:
        """Says whether the request would now be sent differently."""
        if self._last is None:
            return False
        fitting, known, sent = self._last
        if (lesson := rejections.lesson_of(report, sent.body)) is None:
            return False
        for lessons in (self._of_request, *[self._lasting] * lesson.is_lasting):
            lessons[self._route] = lesson.quirks.over(lessons.get(self._route, quirks.NONE))
        return fitting.to(lesson.quirks.over(known)).body != sent.body
