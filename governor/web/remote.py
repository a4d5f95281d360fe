"""What every server of the console shares: reading a body, and the form of an error."""

from typing import Any

import orjson
from uuid_utils import uuid7

from ..admin import Admin
from ..protocol.errors import Code, GovernorError
from ..protocol.values import MAX_DEPTH, is_nested_within

MAX_BODY_BYTES = 256 * 1024

_STATUSES = {
    Code.UNAUTHORIZED: 401,
    Code.FORBIDDEN: 403,
    Code.REVISION_CONFLICT: 409,
    Code.GOVERNOR_UNAVAILABLE: 503,
    Code.GOVERNOR_STORAGE_UNAVAILABLE: 503,
}


class Rejected(GovernorError):
    """A request that is wrong as HTTP, before any method sees it."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(Code.CONFIG_INVALID, message)
        self.status = status


def arguments_of(body: bytes | bytearray) -> dict[str, Any]:
    if len(body) > MAX_BODY_BYTES:
        raise Rejected(413, f"the body is larger than {MAX_BODY_BYTES // 1024} KiB")
    try:
        arguments = orjson.loads(body.decode("utf-8-sig") or "{}")
    except ValueError:
        raise Rejected(400, "the body is not JSON in UTF-8") from None
    if not isinstance(arguments, dict) or not is_nested_within(arguments):
        raise Rejected(400, f"the body must be a JSON object of at most {MAX_DEPTH} levels")
    return arguments


def error_reply(error: GovernorError, admin: Admin) -> tuple[int, dict[str, Any]]:
    message = error.message.replace(f" {admin._system.ledger.location.name}", "")
    details = {
        "code": error.code,
        "message": message,
        "request_id": error.request_id or str(uuid7()),
    }
    status = error.status if isinstance(error, Rejected) else _STATUSES.get(error.code, 400)
    return status, {"error": details}
