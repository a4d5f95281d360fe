"""What an exception says about a provider. The SDKs are known by name, and never imported."""

import math
import re
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import NamedTuple

from ..protocol.errors import ProviderError
from ..protocol.records import Failure

_OUT_OF_FUNDS = {
    "insufficient_quota",
    "insufficient_balance",
    "billing_error",
    "billing_hard_limit_reached",
    "billing_not_active",
}
_TRANSIENT = {
    "rate_limit",
    "rate_limit_error",
    "rate_limit_exceeded",
    "timeout",
    "timeout_error",
    "transport",
    "api_error",
    "server_error",
    "internal_error",
    "overloaded",
    "overloaded_error",
    "server_is_overloaded",
    "service_unavailable",
    "provider_unavailable",
    "empty_response",
    "stream_cut_short",
}
_FINAL = {
    "invalid_request_error",
    "authentication_error",
    "invalid_api_key",
    "permission_error",
    "model_not_found",
    "context_length_exceeded",
    "content_filter",
    "content_policy_violation",
}
_KNOWN = _OUT_OF_FUNDS | _TRANSIENT | _FINAL
_MOST_WRAPPERS = 5
_CODE = re.compile(r"[\w.-]{1,64}", re.ASCII)

# By package and class name. The nearest base class that is listed decides.
_KINDS = {
    ("builtins", "TimeoutError"): "timeout",
    ("builtins", "ConnectionError"): "transport",
    ("trio", "TooSlowError"): "deadline",
    ("pydantic_ai", "ModelRequestTimeout"): "deadline",
    ("pydantic_ai", "ModelTimeoutError"): "timeout",
    ("pydantic_ai", "ModelConnectionError"): "transport",
    ("pydantic_ai", "ModelEmptyResponseError"): "empty_response",
    ("pydantic_ai", "ModelAPIError"): "sdk",
    ("langchain_core", "IncompleteStreamError"): "stream_cut_short",
    ("langchain_core", "ModelTimeoutError"): "timeout",
    ("langchain_core", "ModelConnectionError"): "transport",
    ("langchain_core", "ModelRateLimitError"): "rate_limit",
    ("langchain_core", "ModelAPIError"): "server_error",
    **{
        (sdk, name): kind
        for sdk in ("openai", "anthropic")
        for name, kind in (
            ("APITimeoutError", "timeout"),
            ("APIConnectionError", "transport"),
            ("APIError", "sdk"),
        )
    },
    **{
        (client, name): kind
        for client in ("httpx", "httpx2")
        for name, kind in (
            ("TimeoutException", "timeout"),
            ("NetworkError", "transport"),
            ("RemoteProtocolError", "transport"),
        )
    },
}


class _Wait(NamedTuple):
    seconds: float | None = None
    is_unreadable: bool = False


_NO_WAIT, _UNREADABLE = _Wait(), _Wait(is_unreadable=True)


def _kind(cls: type) -> str | None:
    names = ((base.__module__.partition(".")[0], base.__name__) for base in cls.__mro__)
    return next((_KINDS[name] for name in names if name in _KINDS), None)


def understand(error: BaseException, now: float, *, own_timeout: bool) -> Failure | None:
    """None: this is no provider's failure. `own_timeout`: the caller set this call's time-out."""
    if isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        return understand(error.exceptions[0], now, own_timeout=own_timeout)
    if isinstance(error, ProviderError):
        code = error.code if isinstance(error.code, str) and _CODE.fullmatch(error.code) else None
        bare = error.status is None and error.code is None  # the provider gave no answer at all
        return _failure(error.status, code, _wait(error.retry_after, now), bare)
    kind = _kind(type(error))
    if kind == "sdk":
        return _from_sdk(error, now)
    if kind is None:
        return None
    if kind not in ("timeout", "deadline"):
        return Failure(retryable=True, code=kind)
    # `fail_after` and `asyncio.timeout` raise while they handle the cancellation that they caused.
    scoped = error.__context__ is not None and not isinstance(error.__context__, Exception)
    own = own_timeout or scoped or kind == "deadline"
    return Failure(
        retryable=True, code="timeout", own_deadline=own, sent=not _never_connected(error)
    )


def _never_connected(error: BaseException) -> bool:
    """Each layer above the HTTP client wraps its time-out in one of its own."""
    cause: BaseException | None = error
    for _ in range(_MOST_WRAPPERS):
        if type(cause).__name__ in ("ConnectTimeout", "PoolTimeout"):
            return True
        cause = cause.__cause__ if cause is not None else None
    return False


def known_failure(code: object) -> ProviderError:
    """For a failure that a provider reports inside an ordinary reply."""
    return ProviderError(code=str(code) if str(code) in _KNOWN else "unknown")


def is_transient(code: str) -> bool:
    return _failure(None, code, _NO_WAIT).retryable


def _from_sdk(error: BaseException, now: float) -> Failure:
    status = getattr(error, "status_code", None)
    # These come from the error's body, so only the ones that we know may reach the ledger.
    words = [
        str(getattr(error, name, None))
        for name in ("code", "provider_error_code", "type", "provider_error_type")
    ]
    if status is None and len(words[0]) == 3 and words[0].isdecimal():
        status = int(words[0])  # inside a stream, some gateways give the status as the code
    code = next((word for word in words if word in _KNOWN), None)
    headers: Mapping[str, str] = getattr(getattr(error, "response", error), "headers", None) or {}
    milliseconds = _wait(headers.get("retry-after-ms"), now).seconds
    if milliseconds is None:
        return _failure(status, code, _wait(headers.get("retry-after"), now))
    return _failure(status, code, _Wait(milliseconds / 1000))


def _failure(status: object, code: str | None, wait: _Wait, bare: bool = False) -> Failure:
    status = int(status) if isinstance(status, int) and 100 <= status <= 599 else None
    word = (code or "").lower()
    out_of_funds = status == 402 or word in _OUT_OF_FUNDS
    if status is None or status < 400:
        transient = bare or word in _TRANSIENT
    else:
        final = word in _FINAL and word != "invalid_request_error"  # a type that some put on all
        transient = (status in (408, 429) or status >= 500) and not final
    return Failure(
        retryable=transient or out_of_funds,
        status=status,
        code=code,
        retry_after=wait.seconds,
        unreadable_wait=wait.is_unreadable,
        out_of_funds=out_of_funds,
    )


def _wait(retry_after: object, now: float) -> _Wait:
    if retry_after is None:
        return _NO_WAIT
    try:
        date = parsedate_tz(str(retry_after))
        seconds = max(0, mktime_tz(date) - now) if date else float(str(retry_after))
    except (ValueError, OverflowError):
        return _UNREADABLE
    return _Wait(seconds) if 0 <= seconds < math.inf else _UNREADABLE
