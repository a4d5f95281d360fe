"""The errors that cross the public API."""

from enum import StrEnum, auto
from functools import partial
from typing import Any

from attrs import frozen


class Code(StrEnum):
    """Why the governor refused. A member equals its own name."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[str]) -> str:
        return name

    IDENTITY_REQUIRED = auto()
    IDENTITY_INVALID = auto()
    MODEL_NOT_FOUND = auto()
    AMBIGUOUS_MODEL_ROUTE = auto()
    MODEL_DISABLED = auto()
    MODEL_ACCESS_DENIED = auto()
    CAPABILITY_NOT_SUPPORTED = auto()
    PROVIDER_UNAVAILABLE = auto()
    QUOTA_EXCEEDED = auto()
    RATE_LIMITED = auto()
    TASK_BUDGET_EXHAUSTED = auto()
    NO_MODEL_MATCHED = auto()
    FALLBACK_EXHAUSTED = auto()
    PARTIAL_OUTPUT_NOT_RETRYABLE = auto()
    AUDIT_PERSIST_FAILED = auto()
    DECISION_CONFLICT = auto()
    REVISION_CONFLICT = auto()
    SELECTION_REVISION_CONFLICT = auto()
    RECOVERY_OWNER_CONFLICT = auto()
    GOVERNOR_STORAGE_UNAVAILABLE = auto()
    GOVERNOR_UNAVAILABLE = auto()
    CONFIG_INVALID = auto()
    UNAUTHORIZED = auto()
    FORBIDDEN = auto()


class GovernorError(Exception):
    """A refusal. It never holds a prompt, a credential or a provider's words.

    It has a `code`, a `message`, the `request_id` if there was a request, and `retry_after` in
    seconds if waiting may help.
    """

    def __init__(
        self,
        code: Code,
        message: str,
        *,
        request_id: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.request_id = request_id
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def rival_owner(name: str) -> GovernorError:
    why = f"{name} would retry calls as well; turn that off, since the governor owns retries"
    return GovernorError(Code.RECOVERY_OWNER_CONFLICT, why)


@frozen
class Refusal:
    """A `GovernorError` as a value, which can be cached and shared between requests."""

    code: Code
    message: str
    retry_after: float | None = None
    limit: str | None = None  # the budget or rate limit that it comes from

    @classmethod
    def of(cls, error: GovernorError) -> "Refusal":
        return cls(error.code, error.message, error.retry_after)

    def error(self, request_id: str | None = None) -> GovernorError:
        return GovernorError(
            self.code, self.message, request_id=request_id, retry_after=self.retry_after
        )


CLOSING = Refusal(Code.GOVERNOR_UNAVAILABLE, "the governor is closing or closed")
INHERITED = Refusal(
    Code.GOVERNOR_UNAVAILABLE,
    "this governor belongs to the process that this one was forked from; open another here",
)


class ProviderError(Exception):
    """How a harness reports a provider's failure.

    `retry_after` is a number of seconds, or the text of a `Retry-After` header. `body` is the
    provider's error, as JSON-like data or text. It is read for the cause, and never stored.
    """

    def __init__(
        self,
        status: int | None = None,
        *,
        code: str | None = None,
        retry_after: float | str | None = None,
        body: object = None,
    ) -> None:
        said = (
            f"with status {status} and code {code}" if body is None else "with an error; see .body"
        )
        super().__init__(f"the provider failed {said}")
        self.body = body
        self.status = status
        self.code = code
        self.retry_after = retry_after

    def __reduce__(self) -> tuple[Any, ...]:
        keys: dict[str, Any] = {
            "code": self.code,
            "retry_after": self.retry_after,
            "body": self.body,
        }
        return partial(type(self), **keys), (self.status,)
