"""Checking the days, sizes and cursors that a list or a report is asked for."""

import re
from datetime import date, timedelta

from ..protocol.config.policy import Policy
from ..protocol.values import ID_RULE, is_id
from ..storage.reports.listings import Days
from .access import invalid

PAGE_ROWS, MAX_PAGE_ROWS = 50, 200
LIST_DAYS, REPORT_DAYS = 31, 366

When = str | date | None


def _date(name: str, value: str | date) -> date:
    try:
        found = date.fromisoformat(str(value))
    except ValueError:
        found = date.min
    if found.year < 1970:
        raise invalid(f"{name} must be a date, such as 2027-03-31")
    return found


def days_of(since: When, until: When, policy: Policy, now: int, most: int = LIST_DAYS) -> Days:
    """By default, the 31 days up to today."""
    span = timedelta(LIST_DAYS - 1)
    last = _date("until", until or policy.day(now))
    first = _date("since", since) if since else last - span
    if first > last:
        raise invalid("since must not be after until, which is today if it is left out")
    if (last - first).days >= most:
        raise invalid(f"since and until may span at most {most} days")
    return Days(first.isoformat(), last.isoformat())


def check_limit(limit: int, most: int = MAX_PAGE_ROWS) -> None:
    if type(limit) is not int or not 1 <= limit <= most:
        raise invalid(f"limit must be from 1 to {most}")


def check_cursor(cursor: str | None) -> None:
    if cursor is not None and not re.fullmatch(r"\d{4}-\d\d-\d\d\.\d{1,18}", cursor, re.ASCII):
        raise invalid("cursor must be one that an earlier page gave")


def check_ids(**values: object) -> None:
    for name, value in values.items():
        if value is not None and not is_id(value):
            raise invalid(f"{name} must be {ID_RULE}")
