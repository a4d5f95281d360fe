"""What every kind of identity provider shares."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from attrs import evolve

from ...protocol.errors import Code, GovernorError
from ...protocol.host import Identity
from ...protocol.values import ID_RULE

Identify = Callable[[Mapping[str, str], str | None], Awaitable[Identity | None]]
"""Checks a request's headers and peer. It gives None if there are no credentials."""

_REPEATED = "\n"  # which no valid header, and no id, can hold


def lower_case(headers: Mapping[str, str]) -> dict[str, str]:
    """A header that is given twice keeps both values, so neither can pass as the only one."""
    found: dict[str, str] = {}
    for name, value in headers.items():
        if not (isinstance(name, str) and isinstance(value, str)):
            raise GovernorError(Code.IDENTITY_INVALID, "headers must map text to text")
        name, value = name.lower(), value.strip()
        found[name] = found[name] + _REPEATED + value if name in found else value
    return found


def with_groups(identity: Identity, groups: Any) -> Identity:
    """Groups that cannot be read are refused, since dropping one would escape its budget."""
    try:
        return evolve(identity, groups=[groups] if isinstance(groups, str) else list(groups or ()))
    except (ValueError, TypeError):
        pass
    raise GovernorError(
        Code.IDENTITY_INVALID, f"the groups must be a list of names, each {ID_RULE}"
    )
