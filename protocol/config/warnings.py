"""What is valid in a policy, but is more likely a slip."""

from collections.abc import Iterator
from itertools import islice

from .catalogue import Catalogue
from .policy import Policy
from .schema import suggest

_MOST = 10


def warnings_about(policy: Policy, catalogue: Catalogue) -> list[str]:
    return list(islice(_warnings(policy, catalogue), _MOST))


def _warnings(policy: Policy, catalogue: Catalogue) -> Iterator[str]:
    names, rules, users = catalogue.names(policy), policy.rules, policy.users.items()
    if rules.routing.default != "manual" and not any(m.quality for m in policy.models.values()):
        yield f"routing.default: {rules.routing.default} needs a model with a `quality`"
    for entry, name in {e: name for name, user in users for e in user.allow or ()}.items():
        if not names.readings(entry):
            yield f"users.{name}.allow: no model is named {entry!r}{names.suggestion(entry)}"
    for group, name in {g: name for name, user in users for g in user.groups}.items():
        if group not in rules.groups:
            yield f"users.{name}.groups: {group!r} has no budget{suggest(group, rules.groups)}"
