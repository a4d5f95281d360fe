"""Usage rows as a file."""

import csv
import hmac
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from types import SimpleNamespace

import orjson
from anyio.lowlevel import checkpoint
from attrs import frozen

from ..protocol.quota.prices import format_credits
from ..storage.reports.listings import Page, cursor_after

FORMATS = ("csv", "json")
MAX_ROWS = 10_000
MAX_BYTES = 10 * 2**20
_ROWS_FOR_A_TURN = 64  # of the host's loop

_COLUMNS = (
    *("time", "request_id", "fallback_index", "usage_kind", "parent_request_id", "user_id"),
    *("session_id", "turn", "step", "route_id", "routing_mode", "task_type", "state"),
    *("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"),
    *("reasoning_tokens", "multiplier_ppm", "weights", "tokens_per_credit"),
    *("credit_nanos", "credits"),
    *("usage_missing", "estimated", "finish_kind", "error_code", "http_status", "latency_ms"),
)
_FORMULA_STARTS = tuple("=+-@＝＋－＠")
# A writer returns what its file's `write` does, so this one returns the line.
_LINES = csv.writer(SimpleNamespace(write=str), quoting=csv.QUOTE_NONNUMERIC)


@frozen
class Export:
    """Usage rows as the text of a CSV or JSON file."""

    content: str
    rows: int
    cursor: str | None
    """Set if it stopped early. Pass it to go on."""


def _csv_line(cells: Iterable[object]) -> str:
    line: str = _LINES.writerow(
        f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS) else cell
        for cell in cells
    )
    return line


async def write(page: Page, format: str, key: bytes | None) -> Export:
    """With a `key`, users and sessions get pseudonyms."""

    @cache
    def pseudonym(kind: str, name: str) -> str:
        return f"{kind}-{hmac.digest(key or b'', f'{kind}:{name}'.encode(), 'sha256').hex()[:16]}"

    lines, room, cursor = [], MAX_BYTES - 1024, page.cursor
    for number, row in enumerate(page.rows):
        if not number % _ROWS_FOR_A_TURN:
            await checkpoint()
        moment = datetime.fromtimestamp(row["created_at"] / 1000, UTC)
        row["time"] = moment.isoformat(timespec="milliseconds")
        row["credits"] = format_credits(row["credit_nanos"])
        for kind in ("user", "session") if key else ():
            row[f"{kind}_id"] = pseudonym(kind, row[f"{kind}_id"])
        record = {column: row[column] for column in _COLUMNS}
        line = _csv_line(record.values()) if format == "csv" else orjson.dumps(record).decode()
        room -= len(line.encode()) + 2
        if room < 0:
            cursor = cursor_after(page.rows[number - 1])
            break
        lines.append(line)
    if format == "csv":
        return Export(_csv_line(_COLUMNS) + "".join(lines), len(lines), cursor)
    return Export("[" + ",\n".join(lines) + "]\n", len(lines), cursor)
