"""What the SDKs' and frameworks' exceptions hold. They are known by name, and never imported."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from attrs import evolve

from ..protocol.errors import ProviderError
from .errors import ErrorReport, report_of, wait_of

_MOST_WRAPPERS = 5
_HAS_BODY = "has a body"
STAINLESS = ("openai", "anthropic", "groq", "cerebras")  # SDKs from one generator, with one shape
_FRAMEWORKS = ("langchain", "pydantic_ai", "agents")

# By package and class name: the code that it stands for. The nearest listed base class decides.
_KINDS = {
    ("builtins", "TimeoutError"): "timeout",
    ("builtins", "ConnectionError"): "transport",
    ("builtins", "BrokenPipeError"): None,  # writing to the caller's own client
    ("trio", "TooSlowError"): "timeout",
    ("pydantic_ai", "ModelRequestTimeout"): "timeout",
    ("pydantic_ai", "ModelTimeoutError"): "timeout",
    ("pydantic_ai", "ModelConnectionError"): "transport",
    ("pydantic_ai", "ModelEmptyResponseError"): "empty_response",
    ("pydantic_ai", "ModelAPIError"): _HAS_BODY,
    ("langchain_core", "IncompleteStreamError"): "stream_cut_short",
    ("langchain_core", "ModelTimeoutError"): "timeout",
    ("langchain_core", "ModelConnectionError"): "transport",
    ("langchain_core", "ModelRateLimitError"): "rate_limit",
    ("langchain_core", "ModelAPIError"): "server_error",
    **{(sdk, "APITimeoutError"): "timeout" for sdk in STAINLESS},
    **{(sdk, "APIConnectionError"): "transport" for sdk in STAINLESS},
    **{(sdk, "APIError"): _HAS_BODY for sdk in (*STAINLESS, "google")},
    ("ollama", "ResponseError"): _HAS_BODY,
    ("mistralai", "MistralError"): _HAS_BODY,
    ("mistralai", "SDKError"): _HAS_BODY,
    ("botocore", "ClientError"): _HAS_BODY,
    ("botocore", "ReadTimeoutError"): "timeout",
    ("botocore", "ConnectTimeoutError"): "timeout",
    ("botocore", "ConnectionError"): "transport",
    ("botocore", "HTTPClientError"): "transport",
    **{
        (client, name): kind
        for client in ("httpx", "httpx2")
        for name, kind in (
            ("TimeoutException", "timeout"),
            ("NetworkError", "transport"),
            ("RemoteProtocolError", "transport"),
            ("HTTPStatusError", _HAS_BODY),
        )
    },
}
_CALLERS_DEADLINES = {"TooSlowError", "ModelRequestTimeout"}


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def _kind(error: BaseException) -> str | None:
    names = ((_package(base), base.__name__) for base in type(error).__mro__)
    return next((_KINDS[name] for name in names if name in _KINDS), None)


def _causes(error: BaseException) -> Iterator[BaseException]:
    cause: BaseException | None = error
    for _ in range(_MOST_WRAPPERS):
        if cause is not None:
            yield cause
            cause = cause.__cause__


def report_in(error: BaseException, now: float) -> ErrorReport | None:
    """None if the exception is no provider's."""
    if isinstance(error, ProviderError):
        said = report_of(error.status, error.body)
        code = (error.code.lower(),) if isinstance(error.code, str) else ()
        return evolve(said, words=code + said.words, wait=wait_of(error.retry_after, now))
    kind = _kind(error)
    if _package(type(error)).startswith(_FRAMEWORKS):
        # A framework may guess a status, or drop the code. The SDK's own error knows better.
        inner = [cause for cause in _causes(error) if cause is not error and _kind(cause)]
        original = next((cause for cause in reversed(inner) if _has_own_body(cause)), None)
        if original is not None or (kind is None and inner):
            return report_in(original or inner[0], now)
    if kind is None:
        return None
    return _report_with_body(error, now) if kind == _HAS_BODY else ErrorReport(words=(kind,))


def _has_own_body(error: BaseException) -> bool:
    """The SDKs raise their errors from the HTTP client's, which has less."""
    is_sdks = not _package(type(error)).startswith(("httpx", *_FRAMEWORKS))
    return isinstance(error, ProviderError) or (is_sdks and _kind(error) == _HAS_BODY)


def _report_with_body(error: Any, now: float) -> ErrorReport:
    response = getattr(error, "response", None)
    if isinstance(response, Mapping):  # botocore
        about = response.get("ResponseMetadata") or {}
        return report_of(about.get("HTTPStatusCode"), response, about.get("HTTPHeaders"), now)
    response = getattr(error, "raw_response", None) if response is None else response
    status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    bodies = [getattr(error, name, None) for name in ("body", "details", "error")]
    if not any(bodies):
        with suppress(Exception):  # it may not have been read
            bodies.append(response.text)  # type: ignore[union-attr]
    names = ("code", "provider_error_code", "type", "provider_error_type")
    bodies += [{"code": getattr(error, name, None)} for name in names]
    headers = getattr(response, "headers", None) or getattr(error, "headers", None)
    return report_of(status, bodies, headers, now)


def is_callers_deadline(error: BaseException) -> bool:
    """`fail_after` and `asyncio.timeout` raise while they handle the cancellation they caused."""
    is_scoped = error.__context__ is not None and not isinstance(error.__context__, Exception)
    return is_scoped or any(base.__name__ in _CALLERS_DEADLINES for base in type(error).__mro__)


def never_connected(error: BaseException) -> bool:
    """Each layer above the HTTP client wraps its time-out in one of its own."""
    return any(
        type(cause).__name__ in ("ConnectTimeout", "PoolTimeout") for cause in _causes(error)
    )
