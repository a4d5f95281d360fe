"""Whose failure an error is: the moment's, the route's, the account's or the request's.

Codes decide where a provider has them. Where it has only prose, a pattern does, and each is
narrow: a wrong match would rest a route for everyone.
"""

import re

from attrs import evolve

from ..protocol.errors import ProviderError
from ..protocol.records import Cause, Failure
from . import exceptions, rejections
from .errors import ErrorReport


def _all(cause: Cause, codes: str) -> dict[str, Cause]:
    return dict.fromkeys(codes.split(), cause)


# Only these codes reach the ledger. Any other may be the provider's own words.
_CODES = {
    **_all(
        Cause.OUT_OF_FUNDS,
        """insufficient_quota insufficient_balance billing_error billing_hard_limit_reached
        billing_not_active credit_balance_exhausted organization_spend_limit_exceeded
        project_spend_limit_exceeded organization_usage_limit_exceeded usage_limit_reached
        enforced_spend_limit_reached exceeded_current_quota_error blocked_api_access""",
    ),
    **_all(
        Cause.ROUTE,
        """model_not_found model_decommissioned model_terms_required model_permission_blocked_org
        model_permission_blocked_project deploymentnotfound servicemodeldeprecating invalid_model
        unknown_model organization_restricted""",
    ),
    **_all(
        Cause.OVERFLOW,
        "context_length_exceeded exceed_context_size_error invalid_request_prompt_too_long",
    ),
    **_all(
        Cause.REQUEST,
        """content_filter content_policy_violation invalid_prompt bio_policy cyber_policy
        misalignment_policy_violation image_content_policy_violation responsibleaipolicyviolation
        authentication_error invalid_api_key permission_error tool_use_failed""",
    ),
    **_all(
        Cause.TRANSIENT,
        """rate_limit rate_limit_error rate_limit_exceeded slow_down timeout timeout_error transport
        api_error server_error internal_error overloaded overloaded_error server_is_overloaded
        service_unavailable service_unavailable_error provider_unavailable unavailable_error
        capacity_exceeded insufficient_system_resource resource_exhausted unavailable
        throttlingexception serviceunavailableexception internalserverexception
        modelnotreadyexception modeltimeoutexception modelstreamerrorexception
        servicequotaexceededexception empty_response stream_cut_short""",
    ),
    "unreadable_response": Cause.UNSUITED,
}
_GENERIC = "invalid_request_error"  # a type that some providers put on every error
_ALSO_ON_BAD_REQUESTS = frozenset(("api_error", "server_error", "internal_error"))

_OUT_OF_FUNDS = re.compile(
    r"credit balance is too low|reached your specified .{0,30}usage limits|insufficient balance"
    r"|used all available credits|(reached|exceeded) its monthly spending"
    r"|doesn't have any credits|run out of credits|prepayment credits are depleted"
    r"|requires billing to be enabled|key limit exceeded|your account is not active",
    re.IGNORECASE,
)
_NO_SUCH_MODEL = re.compile(
    r"^(model:|model not (found|exist)|invalid model|publisher model|no endpoints found for"
    r"|(the (requested )?)?model [`'\"]?\S+ (does not exist|not found|has been de\w+ed)"
    r"|models/\S+ is not found|\S+ is not a valid model id|no allowed providers"
    r"|the api deployment for this resource does not exist"
    r"|the provided model identifier is invalid|this model version has reached the end"
    r"|you don't have access to the model|user location is not supported)"
    r"|model\b.{0,80} is no longer available"
    r"|with on-demand throughput isn.t supported|is not servable in region",
    re.IGNORECASE | re.MULTILINE,
)
_FIELD_PATH = re.compile(r"\w+(\.\w+)+: ")  # how Anthropic points at one
# What else a 404 can be about: something that the request refers to.
_REFERENCE = re.compile(
    r"response|conversation|file|item|container|vector.?store|skill|prompt|tool|image|cache|url",
    re.IGNORECASE,
)
_OVERFLOW = re.compile(
    r"maximum (context|prompt) length|exceeds? (the )?(available )?context (window|limit|size)"
    r"|(prompt|input) is too long|input tokens? (count .{0,20})?exceed|exceeded max context length"
    r"|reduce the length of the messages",
    re.IGNORECASE,
)


def understand(
    error: BaseException, now: float, *, own_timeout: bool
) -> tuple[Failure, ErrorReport] | None:
    """None: this is no provider's failure. `own_timeout`: the caller set this call's time-out."""
    if isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        return understand(error.exceptions[0], now, own_timeout=own_timeout)
    if (report := exceptions.report_in(error, now)) is None:
        return None
    failure = failure_of(report)
    if isinstance(error, ProviderError):
        if error.status is None and error.code is None and error.body is None:
            failure = evolve(failure, cause=Cause.TRANSIENT)  # there was no answer at all
        if isinstance(error.code, str) and re.fullmatch(r"[\w.-]{1,64}", error.code, re.ASCII):
            failure = evolve(failure, code=error.code)  # the harness vouches for it
    elif report.words == ("timeout",) and report.status is None:
        is_own = own_timeout or exceptions.is_callers_deadline(error)
        failure = evolve(failure, own_deadline=is_own, sent=not exceptions.never_connected(error))
    return failure, report


def failure_of(report: ErrorReport) -> Failure:
    known = [word for word in report.words if word in _CODES]
    # A specific code wins over a general one, such as `rate_limit_error` beside a spending limit.
    code = min(known, key=lambda word: _CODES[word] is Cause.TRANSIENT, default=None)
    return Failure(
        cause=_cause(report, None if code is None else _CODES[code]),
        status=report.status,
        code=code or (_GENERIC if _GENERIC in report.words else None),
        retry_after=report.wait.seconds,
        unreadable_wait=report.wait.is_unreadable,
    )


def _cause(report: ErrorReport, by_code: Cause | None) -> Cause:
    status, message = report.status or 0, report.message
    # An error that points at a part of the request may quote the caller's own text.
    is_about_request = any(name != "model" for name in report.parameters)
    is_about_request = is_about_request or _FIELD_PATH.match(message) is not None
    if status == 402 and report.wait.seconds is None:
        return Cause.OUT_OF_FUNDS
    if not is_about_request and _OUT_OF_FUNDS.search(message):
        return Cause.OUT_OF_FUNDS
    if by_code not in (None, Cause.TRANSIENT):
        assert by_code is not None
        return by_code
    if status != 429 and by_code is None and _OVERFLOW.search(message):
        return Cause.OVERFLOW
    if status in (402, 408, 409, 429, 498) or status >= 500 or report.should_retry:
        return Cause.TRANSIENT
    is_vague = status >= 400 and not _ALSO_ON_BAD_REQUESTS.isdisjoint(report.words)
    if by_code is Cause.TRANSIENT and status not in (401, 403, 404) and not is_vague:
        return Cause.TRANSIENT
    if not is_about_request and _NO_SUCH_MODEL.search(message):
        return Cause.ROUTE
    if status in (404, 410) and not is_about_request:
        if "no endpoints found" in message.lower():  # OpenRouter has none for this kind of request
            return Cause.UNSUITED
        return Cause.REQUEST if _REFERENCE.search(message) else Cause.ROUTE
    if status in (400, 422) and rejections.is_rejection(report):
        return Cause.UNSUITED
    return Cause.REQUEST
