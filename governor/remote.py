"""What every server of the console shares: the size of a body, and the form of an error."""

from typing import Any

from uuid_utils import uuid7

from .admin import Admin
from .protocol.errors import Code, GovernorError

MAX_BODY_BYTES = 256 * 1024

_STATUSES = {
    Code.UNAUTHORIZED: 401,
    Code.FORBIDDEN: 403,
    Code.REVISION_CONFLICT: 409,
    Code.GOVERNOR_UNAVAILABLE: 503,
    Code.GOVERNOR_STORAGE_UNAVAILABLE: 503,
}


def error_reply(error: GovernorError, admin: Admin) -> tuple[int, dict[str, Any]]:
    message = error.message.replace(f" {admin._system.ledger.name}", "")
    details = {
        "code": error.code,
        "message": message,
        "request_id": error.request_id or str(uuid7()),
    }
    return _STATUSES.get(error.code, 400), {"error": details}
